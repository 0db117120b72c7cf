"""Processes that build a loader's batches."""
