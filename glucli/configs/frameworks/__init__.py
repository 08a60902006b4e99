"""The configs of training frameworks, a module for each."""
