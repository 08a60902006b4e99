"""How each framework sizes an FFN, and how to write one down for it."""
