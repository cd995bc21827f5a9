"""Make a Secret's keys from items: references, templates and filters."""
