"""The job file as plain, validated data."""
