"""A transformers config to a Reading. See docs/families.md."""
