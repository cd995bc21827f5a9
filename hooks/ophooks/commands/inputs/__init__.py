"""Read users' YAML files as kubectl does, and keep the line of each value."""
