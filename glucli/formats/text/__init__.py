"""JSON, YAML, TOML and shell scripts, to a Document."""
