"""All that reads a run folder: Result, policies, text, figures and the report's page."""
