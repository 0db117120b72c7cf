"""Column types: what was seen, the Arrow type that holds it, and conversion both ways."""
