"""Number formats, by the names that configs and people use."""

BITS = {
    "float64": 64,
    "float32": 32,
    "bfloat16": 16,
    "float16": 16,
    "float8": 8,
    "float8_e4m3fn": 8,
    "float8_e5m2": 8,
    "int8": 8,
    "float6": 6,
    "float4": 4,
    "int4": 4,
    "int2": 2,
}
_SHORT_NAMES = {
    "float64": ("fp64", "f64", "double"),
    "float32": ("fp32", "f32", "float"),
    "bfloat16": ("bf16",),
    "float16": ("fp16", "f16", "half"),
    "float8": ("fp8",),
    "float6": ("fp6",),
    "float4": ("fp4",),
}
SPELLINGS = {name: name for name in BITS}
SPELLINGS |= {short: name for name, shorts in _SHORT_NAMES.items() for short in shorts}


def dtype_spelt(name: str) -> str | None:
    """Return the name in BITS that `name` means, such as bfloat16 for torch.bfloat16 or BF16."""
    return SPELLINGS.get(name.lower().removeprefix("torch."))


def bytes_of(values: int, dtype: str) -> int:
    return -(-values * BITS[dtype] // 8)
