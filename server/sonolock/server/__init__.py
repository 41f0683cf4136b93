"""The gRPC service: sessions, scheduling, security, metrics and recording."""
