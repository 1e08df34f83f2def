"""The demo variants' weights, and their limits on the simulated dataset."""
