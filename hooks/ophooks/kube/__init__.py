"""The few reads and patches that the hooks make on the Kubernetes API."""
