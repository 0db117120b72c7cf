"""A file's bytes: fetched, decompressed, decoded and split into lines."""
