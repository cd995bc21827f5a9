# yaml-language-server: $schema=../../schemas/ophooks/policy.json
# Which namespaces may read which vaults. `ophooks doctor --output policy` prints what is in use.
rules:
  - {namespaces: [default], vaults: [Demo]}
