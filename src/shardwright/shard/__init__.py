"""What runs on a worker, in its supervised child: reading a shard, its steps, and writing it."""
