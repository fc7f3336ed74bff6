"""Writing a dataset shard by shard, and skipping its blank samples."""
