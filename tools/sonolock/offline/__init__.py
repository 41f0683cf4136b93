"""Tracking through a file, here or on a server, and the outputs that it can write."""
