"""Each dataset's own scores. A module here has a class `Scorer`; see `scorer.py`."""
