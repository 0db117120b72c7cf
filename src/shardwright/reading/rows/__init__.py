"""Fetch rows by id: from the cache, through maps, and across the datasets of a mixture."""
