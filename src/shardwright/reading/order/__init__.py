"""Which row stands at which position. Pure arithmetic: nothing here reads data."""
