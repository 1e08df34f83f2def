"""A stock mmdet3d 1.4 model as a detector, wrapped from outside."""

from lidar_gate.detectors.mmdet3d.adapter import MMDet3DDetector

__all__ = ["MMDet3DDetector"]
