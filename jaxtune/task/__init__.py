"""The environments that an experiment names: making them, checking them, and varying them."""
