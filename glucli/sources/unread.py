"""Weights in formats that glu doesn't read: what each is, and how to make it readable."""

import re

_EXPORTED = "give glu the checkpoint that it was exported from"
_SAVE = "load it in its own framework and save the weights as safetensors"
_FORMATS = {
    r".*\.onnx": ("an ONNX graph", _EXPORTED),
    r".*\.(h5|keras)": ("a Keras checkpoint", _SAVE),
    r".*\.msgpack": ("a Flax checkpoint", _SAVE),
    r".*\.npz": ("a NumPy archive", "save its arrays with safetensors.numpy.save_file"),
    r".*\.nemo": ("a NeMo archive", "export it to Hugging Face's format with NeMo"),
    r".*zero_pp_rank_\d+_mp_rank_\d+_model_states\.pt": (
        "one of DeepSpeed's ZeRO-3 shards",
        "merge them with the zero_to_fp32.py that DeepSpeed saves beside them",
    ),
    r".*\.(safetensors|gguf|bin)\.(incomplete|part|crdownload)": (
        "an unfinished download",
        "finish it",
    ),
    r".*\.distcp": (
        "part of a distributed checkpoint in Megatron's layout, or of one with no .metadata",
        "export it with its trainer's converter, or copy that hidden file too",
    ),
}
_ANY = re.compile("|".join(_FORMATS), re.IGNORECASE)


def is_unread(file: str) -> bool:
    return _ANY.fullmatch(file) is not None


def unread_because(file: str) -> str:
    what, how = next(words for key, words in _FORMATS.items() if re.fullmatch(key, file, re.I))
    return f"{what}, which glu doesn't read; {how}"
