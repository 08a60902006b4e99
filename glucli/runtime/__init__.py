"""Everything that runs a network, with torch."""

# torch imports numpy too, but swallows a Ctrl-C that arrives meanwhile and leaves it half loaded.
import numpy  # noqa: F401
