"""The hooks of the objects that ask for a Secret."""
