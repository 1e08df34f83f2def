"""The fast gradient sign method (Goodfellow et al.): one PGD step, to a corner of the cube."""

from functools import partial

from lidar_gate.attacks import pgd

standard = pgd.standard
paper = partial(pgd.paper, stride=1.0)
