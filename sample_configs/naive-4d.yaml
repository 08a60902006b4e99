# The mistake: GELU became SwiGLU, and the width stayed at 4d.
d_model: 4096
d_ff: 16384
n_layers: 32
activation: swiglu
