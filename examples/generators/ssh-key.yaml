# A deploy key. Give the Secret's ssh-publickey to the Git server.
apiVersion: secretgenerator.mittwald.de/v1alpha1
kind: SSHKeyPair
metadata:
  name: deploy-key
spec:
  revision: "1"
  algorithm: ed25519
  type: kubernetes.io/ssh-auth
