"""The cache format. It knows nothing of who writes or reads it."""
