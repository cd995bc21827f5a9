# yaml-language-server: $schema=../../schemas/onepassword.com/onepasswordpush_v1.json
# Copies a Secret that a database operator makes. The policy needs a rule such as
#   {namespaces: [shop], vaults: [Production], write: true, pushSecrets: ["postgres-*"]}
apiVersion: onepassword.com/v1
kind: OnePasswordPush
metadata:
  name: postgres-app
spec:
  secretName: postgres-app
  itemPath: vaults/Production/items/Shop database login
  keys: [username, password, uri=url]
