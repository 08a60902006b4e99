"""The eight jobs as plain functions."""
