"""Siam-CCF: follows point landmarks through 2D ultrasound."""
