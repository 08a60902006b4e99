"""What every reader hands on. Nothing after this knows which reader it was."""
