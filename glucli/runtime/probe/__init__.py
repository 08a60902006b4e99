"""Running a whole transformers model, and watching its FFNs."""
