"""Value types to and from messages, written once for the server and the SDK."""
