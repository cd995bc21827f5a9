"""Reading 1Password: a client for each way in, and the cache in front of them."""
