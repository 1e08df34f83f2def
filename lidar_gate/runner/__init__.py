"""Runs attacks, enforces their budgets, and stores the trials."""
