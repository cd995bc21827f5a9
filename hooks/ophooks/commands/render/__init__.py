"""`ophooks render` and `snapshot`: preview Secrets, from 1Password or from a vault file."""
