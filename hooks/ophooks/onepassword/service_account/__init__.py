"""The client for a service account. Importing it loads 1Password's SDK."""
