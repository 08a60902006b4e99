"""A Subject to Findings."""
