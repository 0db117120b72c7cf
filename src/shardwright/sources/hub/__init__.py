"""Datasets on the Hugging Face Hub. Start at `listing`."""
