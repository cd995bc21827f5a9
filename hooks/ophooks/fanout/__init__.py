"""Keep a ClusterOnePasswordItem's OnePasswordItem in each selected namespace."""
