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
SPELLINGS = {name: name for name in BITS} | {
    "fp64": "float64",
    "f64": "float64",
    "double": "float64",
    "fp32": "float32",
    "f32": "float32",
    "float": "float32",
    "bf16": "bfloat16",
    "fp16": "float16",
    "f16": "float16",
    "half": "float16",
    "fp8": "float8",
    "fp6": "float6",
    "fp4": "float4",
}


def dtype_spelt(name: str) -> str | None:
    """Return the name in BITS that `name` means, such as bfloat16 for torch.bfloat16 or BF16."""
    return SPELLINGS.get(name.lower().removeprefix("torch."))


def bytes_of(values: int, dtype: str) -> int:
    return -(-values * BITS[dtype] // 8)
