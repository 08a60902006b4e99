"""Whether two checkpoints hold the same FFN, and if not, what happened to it."""
