"""From a job's `source` to blocks of rows. `listing`, `cutting` and `reader` are the ways in."""
