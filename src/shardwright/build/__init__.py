"""Plans and builds a cache, given any way to run tasks."""
