"""Images: small operations, their files, placing one on another, and LPIPS."""
