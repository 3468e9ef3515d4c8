"""The run folder on disk: its files, its checkpoints, and migrating those of old releases."""
