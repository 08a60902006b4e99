"""Holds a checkpoint against its config, and against itself."""
