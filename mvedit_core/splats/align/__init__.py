"""Finding where a splat lies relative to a capture's cameras."""
