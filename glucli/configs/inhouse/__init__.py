"""Configs whose code glu has not seen, read by the usual names of keys."""
