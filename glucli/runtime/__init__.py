"""Everything that needs weight values, and so torch."""
