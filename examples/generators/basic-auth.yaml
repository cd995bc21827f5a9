# A login, with its line for htpasswd under the key "auth".
apiVersion: secretgenerator.mittwald.de/v1alpha1
kind: BasicAuth
metadata:
  name: dashboard
spec:
  username: admin
  rotateEvery: 90d
