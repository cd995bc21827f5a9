"""Metacontroller hooks that turn 1Password items into Kubernetes Secrets."""
