"""One module for each hook, and the path to a Secret that they share."""
