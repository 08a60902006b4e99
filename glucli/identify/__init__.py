"""A Document or a TensorIndex to a Reading."""
