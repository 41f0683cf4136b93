"""Offline training of the landmark features. Needs the `train` extra."""
