"""What every stage relies on: files, the cache, progress, libraries and weights."""
