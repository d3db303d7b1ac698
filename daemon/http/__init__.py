"""The HTTP server, with TLS, access control and forwarding to the leader."""
