"""Sources that are no files: the user's generators, and data in memory. Start at `listing`."""
