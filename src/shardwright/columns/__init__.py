"""Column types: inferring them from values, and lossless conversion to and from Arrow."""
