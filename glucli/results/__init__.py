"""What each job returns, which is also what `--format json` prints."""
