"""`ophooks demo`, and the small Connect stand-in that it runs against."""
