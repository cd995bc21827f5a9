"""`ophooks demo`: the real hooks, with 1Password and a cluster in memory."""
