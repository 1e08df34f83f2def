"""The gate: one file per criterion."""
