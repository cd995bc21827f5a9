"""Random values and keys: the three generators, and mittwald's annotations."""
