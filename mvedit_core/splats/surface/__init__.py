"""One smooth surface of a splat, for matching, selecting and painting."""
