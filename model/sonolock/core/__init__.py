"""Value types and errors that every other package shares. Needs numpy alone."""
