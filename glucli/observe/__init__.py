"""Read a PyTorch module by watching it compute, and build one from the user's code."""
