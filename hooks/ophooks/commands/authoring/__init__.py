"""Check and preview manifests before they are merged."""
