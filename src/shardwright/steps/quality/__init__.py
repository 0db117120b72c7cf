"""The `quality` step: the Gopher, C4 and FineWeb rules for English web text."""
