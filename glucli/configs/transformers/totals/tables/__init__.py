"""A Body for each `model_type` whose total is known."""
