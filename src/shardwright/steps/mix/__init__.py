"""`mix`: give each group of rows a number of tokens."""
