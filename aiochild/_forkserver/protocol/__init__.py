"""What the caller and the server agree on."""
