"""The commissioning protocol: tests of a running server, and the report of them."""
