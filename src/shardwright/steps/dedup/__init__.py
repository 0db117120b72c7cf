"""Find copies across shards. `step` hashes rows; `comparison` compares the hashes on the workers."""
