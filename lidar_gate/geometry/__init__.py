"""Boxes, overlaps and neighbours.

A box is centre x, y, z; length, width, height; yaw counter-clockwise from +x.
"""
