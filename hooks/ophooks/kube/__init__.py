"""Kubernetes objects, and the few reads and patches that the hooks make on its API."""
