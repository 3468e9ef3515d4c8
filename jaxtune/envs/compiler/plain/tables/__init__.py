"""Stand-ins for pandas' tables, where their rows or their values are computed."""
