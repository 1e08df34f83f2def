"""Seeded, ray-cast street scenes."""
