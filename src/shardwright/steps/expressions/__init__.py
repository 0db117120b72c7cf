"""SQL expressions, run by polars one row at a time. Every module here but `spelling` imports polars."""
