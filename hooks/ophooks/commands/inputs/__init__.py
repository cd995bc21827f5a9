"""Read users' YAML files as kubectl does, with the line of each value, and write YAML for it."""
