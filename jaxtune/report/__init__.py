"""What a run found, as text, as figures and as a page."""
