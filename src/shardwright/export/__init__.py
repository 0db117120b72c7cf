"""A cache as files that other tools read."""
