"""Datasets and loaders over a published cache."""
