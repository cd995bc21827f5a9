"""Write to 1Password: pushed Secrets, and the protocol that stored generators share."""
