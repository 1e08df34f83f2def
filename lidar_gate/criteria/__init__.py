"""From trials to measurements, and from measurements to verdicts."""
