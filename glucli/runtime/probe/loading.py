"""Loading a transformers model and its tokenizer, without running any code of theirs."""

import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
import transformers
from msgspec import Struct

from glucli.errors import GluError, InputError
from glucli.rules.subject import Subject
from glucli.runtime.devices import free_bytes, memory_for
from glucli.sources.hub_id import HubId
from glucli.wording import plural

# A config can name a kernel on the Hub for either, which would be fetched and run. The eager
# loop over experts is also the one that multiplies by each expert's own matrices.
_EAGER = {"attn_implementation": "eager", "experts_implementation": "eager"}
_UNPACKED_ON_LOAD = ("fp8", "mxfp4")


class Loaded(Struct, frozen=True):
    model: Any
    tokenizer: Any
    vocabulary: torch.Tensor | None
    """The [tokens, d_model] matrix that scores the next token, if the checkpoint has one."""


def widest_that_fits(params: int, device: torch.device) -> torch.dtype:
    """Loading converts the stored weights, so float32 needs room for both."""
    free = min(free_bytes(device), free_bytes(torch.device("cpu")))
    return torch.float32 if 6 * params < free else torch.bfloat16


@contextmanager
def room_for(params: int, dtype: torch.dtype, device: torch.device) -> Iterator[None]:
    """A model is loaded on the host and then moved, so it must fit on both."""
    needed = params * dtype.itemsize
    advice = "try --dtype bfloat16" if dtype.itemsize > 2 else "glu forward runs one layer of it"
    with (
        memory_for("the model", needed, device, advice),
        memory_for("the model", needed, torch.device("cpu"), advice),
    ):
        yield


def load(subject: Subject, where: HubId, dtype: torch.dtype) -> Loaded:
    """Load from a folder or a Hub repository, refusing a model that would be partly random."""
    name, location = subject.name, where.repository
    weights = subject.stored and subject.stored.weights
    options = {"revision": where.revision, "subfolder": where.path, "trust_remote_code": False}
    with explained(name, "transformers can't read its config"):
        config = transformers.AutoConfig.from_pretrained(location, **options)
        model_class = _class_of(config)
    if (wanted := getattr(model_class, "main_input_name", "input_ids")) != "input_ids":
        raise InputError(name, f"takes {wanted}, and glu feeds a model only text")
    _unpack_on_load(name, config)
    with explained(name, "transformers can't load its tokenizer"):
        tokenizer = transformers.AutoTokenizer.from_pretrained(location, **options)
    # Given no tokenizer files, transformers makes one that knows only its special tokens.
    if len(tokenizer) <= len(tokenizer.all_special_ids) + 1:
        raise InputError(name, "has no tokenizer; save one beside the weights")
    with explained(name, "transformers can't load it"):
        model, report = model_class.from_pretrained(
            location,
            config=config,
            dtype=dtype,
            use_safetensors=not weights or weights.index.format == "safetensors",
            weights_only=True,
            output_loading_info=True,
            ignore_mismatched_sizes=True,  # They are then in the report, which names them.
            **_EAGER,
            **options,
        )

    random = sorted({*report["missing_keys"], *(key for key, *_ in report["mismatched_keys"])})
    head = model.get_output_embeddings()
    body = {id(tensor) for tensor in model.base_model.parameters()}
    tensors = dict(model.named_parameters(remove_duplicate=False))
    if absent := [key for key in random if id(tensors.get(key)) in body and "pooler" not in key]:
        raise InputError(
            name,
            f"{plural(len(absent), 'tensor')} missing or of the wrong shape, such as {absent[0]}; "
            "glu audit says more",
        )
    trained = head is not None and all(tensors.get(key) is not head.weight for key in random)
    return Loaded(model, tokenizer, head.weight if trained else None)


def _class_of(config: Any) -> Any:
    """Return the class that saved the model, or else the family's bare one."""
    for name in config.architectures or ():
        found = getattr(transformers, name, None) if name.isidentifier() else None
        if isinstance(found, type) and issubclass(found, transformers.PreTrainedModel):
            return found
    return transformers.AutoModel


def _unpack_on_load(name: str, config: Any) -> None:
    if quantization := getattr(config, "quantization_config", None):
        method = quantization.get("quant_method", "an unnamed method")
        if method not in _UNPACKED_ON_LOAD:
            raise InputError(name, f"is quantized with {method}; give the unquantized model")
        quantization["dequantize"] = True


@contextmanager
def _hushed() -> Iterator[None]:
    """Loading imports every quantizer that is installed, and each has its own logger."""
    disabled, bars = logging.root.manager.disable, transformers.logging.is_progress_bar_enabled()
    logging.disable(logging.ERROR)
    transformers.logging.disable_progress_bar()
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(disabled)
        if bars:
            transformers.logging.enable_progress_bar()


@contextmanager
def explained(name: str, what: str) -> Iterator[None]:
    """Quieten the libraries, and turn whatever they raise about a model into one line."""
    try:
        with _hushed():
            yield
    except GluError:
        raise
    except Exception as error:  # transformers raises a dozen types, its tokenizers the bare one.
        if "trust_remote_code" in str(error):
            raise InputError(name, "needs its own Python code, which glu never runs") from error
        cause = next(iter(str(error).strip().splitlines()), type(error).__name__)
        raise InputError(name, f"{what}: {cause[:300]}") from error
