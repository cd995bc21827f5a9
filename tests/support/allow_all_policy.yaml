# The policy of every test that is not about the policy.
rules:
  - {namespaces: ["*"], vaults: ["*"], write: true}
