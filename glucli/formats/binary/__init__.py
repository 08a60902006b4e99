"""The headers of safetensors, GGUF and PyTorch files, to a TensorIndex."""
