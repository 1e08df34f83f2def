"""Trials on Dask distributed. Only `--scheduler` imports this."""
