"""Searches for a small edit to a cloud that makes a detector lose objects."""
