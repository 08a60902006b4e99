d_model: 4096
d_ff: 16384
n_layers: 32
n_heads: 32
activation: gelu
