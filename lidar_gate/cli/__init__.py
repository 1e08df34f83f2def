"""The command, its settings, and the way into pytest."""
