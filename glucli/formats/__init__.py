"""Bytes to a Document or a TensorIndex. Nothing here knows what an FFN is."""
