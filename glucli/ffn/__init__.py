"""The mathematics of feed-forward networks, with no I/O."""
