"""Making views agree that were edited one by one, with no model."""
