"""The `schema` of a job: pandera's checks, row by row, and uniqueness across shards."""
