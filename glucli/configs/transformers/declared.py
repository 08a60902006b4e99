"""What transformers itself declares for each model type."""

VERSION = "5.27.1"
