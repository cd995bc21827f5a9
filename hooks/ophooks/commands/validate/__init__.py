"""`ophooks validate`: find the faults in manifests, with no cluster or account."""
