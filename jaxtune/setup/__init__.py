"""From an experiment to a study: checked, drawn and planned, before anything compiles."""
