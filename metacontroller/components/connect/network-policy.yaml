# Egress stays open, because a NetworkPolicy cannot name 1Password's hosts.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: onepassword-connect
  namespace: ophooks
spec:
  podSelector:
    matchLabels:
      app.kubernetes.io/name: onepassword-connect
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchLabels:
              app.kubernetes.io/name: ophooks
      ports:
        - port: 8443
