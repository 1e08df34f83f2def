"""Readers that turn a dataset into frames."""
