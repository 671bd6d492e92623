"""Photos, cameras, and the files that hold them."""
