"""Find copies across shards. `step` hashes rows; `judging` compares the hashes on the workers."""
