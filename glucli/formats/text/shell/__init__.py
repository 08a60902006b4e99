"""The flags that a launch script passes, worked out without running it."""
