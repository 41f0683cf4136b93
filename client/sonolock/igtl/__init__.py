"""OpenIGTLink: the protocol, and the bridge between a scanner, the service and clients."""
