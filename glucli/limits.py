"""The largest inputs that glu accepts. Each comment names its row in docs/limits.md."""

MAX_CONFIG_BYTES = 16 * 2**20  # Bytes in a config.
MAX_NESTING = 100  # Levels of nesting in a config, a script or a pickle.
MAX_EXPANDED_VALUES = 100_000  # Values in a YAML file, with its aliases written out.
MAX_INHERITANCE = 32  # Files that inherit from one another, or references in a chain.
MAX_NESTED_CONFIGS = 64  # Sub-configs, such as text_config, in one transformers config.

MAX_HEADER_BYTES = 100_000_000  # Bytes in a header or an index, which is safetensors' own cap.
MAX_TENSORS = 2_000_000  # Tensors in a checkpoint.
MAX_SHARDS = 10_000  # Shards of a checkpoint.
MAX_DIMENSIONS = 64  # Dimensions of a tensor.
MAX_GGUF_KEYS = 10_000  # Keys in a GGUF.
MAX_PICKLE_BYTES = 32 * 2**20  # Bytes in a PyTorch file's pickle.
MAX_PICKLE_STEPS = 2_000_000  # Opcodes in it, of which a tensor takes about 30.
MAX_PICKLED_TENSORS = 100_000  # Tensors in it.
MAX_DISTRIBUTED_BYTES = 64 * 2**20  # Bytes in a distributed checkpoint's .metadata.
MAX_DISTRIBUTED_STEPS = 20_000_000  # Opcodes in it, of which a rank's chunk takes about 60.

MAX_WIDTH = 2**31 - 1  # A width.
MAX_LAYERS = 10_000  # Layers.
MAX_EXPERTS = 2**24  # Experts.
MAX_RANKS = 2**16  # Ranks.
