# yaml-language-server: $schema=../schemas/onepassword.com/onepassworditem_v1.json
apiVersion: onepassword.com/v1
kind: OnePasswordItem
metadata:
  name: postgres
spec:
  itemPath: vaults/Demo/items/Postgres
