"""One module for each splat file format."""
