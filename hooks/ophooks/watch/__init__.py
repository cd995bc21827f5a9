"""Notice changes in 1Password for all Secrets at once, and nudge the stale ones."""
