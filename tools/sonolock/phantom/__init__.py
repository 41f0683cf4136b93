"""Seeded liver phantoms with exact truth."""
