"""Trains the demo detectors on simulated scenes."""
