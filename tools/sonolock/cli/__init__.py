"""The `sonolock` command: one module per subcommand."""
