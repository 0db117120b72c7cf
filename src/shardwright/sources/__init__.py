"""From a job's `source` to blocks of rows. Start at `discovery.listing`, `cutting` and `reader`."""
