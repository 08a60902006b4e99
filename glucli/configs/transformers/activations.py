"""The activation names that transformers accepts, and the function that each one runs."""

_OWN_NAME = """gelu gelu_10 hardswish laplace leaky_relu mish prelu quick_gelu relu relu2 relu6
sigmoid silu sqrtsoftplus tanh xielu"""
_TANH_GELU = "gelu_pytorch_tanh gelu_accurate gelu_fast gelu_new gelu_python_tanh"

ACTIVATIONS = (
    {name: name for name in _OWN_NAME.split()}
    | dict.fromkeys(_TANH_GELU.split(), "gelu_tanh")
    | {"gelu_python": "gelu", "linear": "identity", "swish": "silu"}
)
