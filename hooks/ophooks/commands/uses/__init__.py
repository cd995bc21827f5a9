"""`ophooks uses`: who has the values of a vault, an item or a field."""
