"""A Document to a Reading."""
