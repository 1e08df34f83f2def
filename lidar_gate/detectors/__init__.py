"""The detector protocol, the built-in networks, and loading of both kinds."""
