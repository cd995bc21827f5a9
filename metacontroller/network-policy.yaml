# Egress stays open, because the addresses of the API server and of 1Password differ by cluster.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: ophooks
  namespace: ophooks
spec:
  podSelector:
    matchLabels:
      app.kubernetes.io/name: ophooks
  policyTypes: [Ingress]
  ingress:
    - from:
        - namespaceSelector:
            matchLabels:
              kubernetes.io/metadata.name: metacontroller
      ports:
        - port: 8080
