"""One file for each trainer: how to know its configs, read them, round a width and write it."""
