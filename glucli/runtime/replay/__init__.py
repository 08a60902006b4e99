"""Feeding two checkpoints' FFNs the inputs that the first one meets on a real text."""
