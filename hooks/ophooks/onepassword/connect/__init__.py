"""The client for a 1Password Connect server."""
