"""Check a cluster, and say how to fix each finding."""
