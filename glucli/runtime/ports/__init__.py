"""Whether another implementation of an FFN is right, and if not, what it does instead."""
