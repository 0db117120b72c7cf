"""The `extract` step: the main text of HTML pages."""
