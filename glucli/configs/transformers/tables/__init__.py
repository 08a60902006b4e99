"""The families. Each module has a table, FAMILIES, from `model_type` to its Family."""
