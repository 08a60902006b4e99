"""Everything that one name on the command line stands for."""

from collections.abc import Callable

from msgspec import Struct

from glucli.formats.binary.tensors import TensorIndex
from glucli.formats.text.document import Document
from glucli.sources.names import quantizer_configs_for


class Source(Struct, frozen=True):
    name: str
    config: Document | None = None
    tensors: TensorIndex | None = None
    adapter_config: Document | None = None
    """PEFT's adapter_config.json, when the tensors are an adapter."""
    quantization_config: Document | None = None
    """A quantizer's own settings file, such as quantize_config.json."""
    has_weights: bool = False
    """Trained weights are here or beside the config, whether or not they were read."""
    unread: str | None = None
    """Which weights are here in a format that glu doesn't read, and how to convert them."""
    notes: tuple[str, ...] = ()
    """Choices made on the user's behalf, such as which of two copies of the weights was read."""
    open_relative: Callable[[Document, str], Document | None] | None = None
    """Open a config that another names by a relative path, as one that inherits does."""

    @classmethod
    def of_config(
        cls, config: Document, open_relative: Callable[[Document, str], Document | None]
    ) -> "Source":
        """Return a config with the quantizer's file that lies beside it."""
        beside = (open_relative(config, file) for file in quantizer_configs_for(config.file))
        own = next(filter(None, beside), None)
        return cls(config.file, config, quantization_config=own, open_relative=open_relative)

    @property
    def files(self) -> list[str]:
        """Every file that was read."""
        documents = self.config, self.adapter_config, self.quantization_config
        files = [document.file for document in documents if document]
        if self.tensors:
            files += [self.tensors.name, *(shard.source.name for shard in self.tensors.shards)]
            chunked = (chunks for shard in self.tensors.shards for chunks in shard.chunks.values())
            files += {chunk.source.name for chunks in chunked for chunk in chunks}
        return files
