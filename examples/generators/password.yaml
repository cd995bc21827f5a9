# A password that is made once, and a URL that holds it. Change the revision to renew both.
apiVersion: secretgenerator.mittwald.de/v1alpha1
kind: StringSecret
metadata:
  name: cache
spec:
  revision: "1"
  fields:
    - fieldName: password
      length: "32"
      characters: a-zA-Z0-9
  templates:
    url: "redis://:{{ password }}@cache:6379"
