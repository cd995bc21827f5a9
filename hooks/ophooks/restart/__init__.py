"""Restart a workload when a Secret or ConfigMap that it reads has changed."""
