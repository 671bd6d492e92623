"""One module for each way in which a capture is stored."""
