- id: glu-lint
  name: glu lint
  description: Check transformer configs for mistakes in their feed-forward networks.
  entry: glu lint --force-exclude
  language: python
  types_or: [json, yaml, toml, shell]
  require_serial: true
