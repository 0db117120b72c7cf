"""SQL expressions, run by polars one row at a time. Importing a module here imports polars."""
