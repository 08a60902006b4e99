- id: glu-lint
  name: glu lint
  description: Check transformer configs for mistakes in their feed-forward networks.
  entry: glu lint --force-exclude --allow-empty
  language: python
  # By suffix, since pre-commit knows no type for .sbatch and .slurm.
  files: (?i)\.(json|yaml|yml|toml|sh|bash|sbatch|slurm)$
  require_serial: true
