"""What the whole image tells: what is live, what breathes, and what stays with the probe."""
