"""Record batches from a disk, an object store or a lone Arrow file."""
