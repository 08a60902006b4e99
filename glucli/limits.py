"""The largest inputs that glu accepts, each far above anything real. See docs/limits.md."""

MAX_CONFIG_BYTES = 16 * 2**20
MAX_NESTING = 100
MAX_EXPANDED_VALUES = 100_000  # Of a YAML file, with its aliases written out.
MAX_INHERITANCE = 32
MAX_NESTED_CONFIGS = 64  # Such as text_config and vision_config, in one transformers config.

MAX_HEADER_BYTES = 100_000_000  # The safetensors format's own cap.
MAX_TENSORS = 2_000_000
MAX_SHARDS = 10_000
MAX_DIMENSIONS = 64
MAX_GGUF_KEYS = 10_000
MAX_PICKLE_BYTES = 32 * 2**20
MAX_PICKLE_STEPS = 2_000_000  # Opcodes; a tensor takes about 30.
MAX_PICKLED_TENSORS = 100_000
MAX_DISTRIBUTED_BYTES = 64 * 2**20  # Of the table of a distributed checkpoint.
MAX_DISTRIBUTED_STEPS = 20_000_000  # Each rank's chunk of each tensor takes about 60.

MAX_WIDTH = 2**31 - 1
MAX_LAYERS = 10_000
MAX_EXPERTS = 2**24
MAX_RANKS = 2**16
