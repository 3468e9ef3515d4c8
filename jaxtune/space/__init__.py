"""What is searched: ranges, choices, grids and schedules, checked against their declarations."""
