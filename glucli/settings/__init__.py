"""`[tool.glu]` and glu.toml: which rules run on which files, and against what target."""
