"""The doctor, and its self-test."""
