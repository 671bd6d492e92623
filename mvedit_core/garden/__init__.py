"""A generated scene with exact cameras, depth and correspondences, for the demo and tests."""
