"""The config, weights and side files that belong together in a folder, as one Source."""

from collections.abc import Sequence

from msgspec.structs import replace

from glucli.errors import InputError
from glucli.formats.binary.checkpoint import format_by_content
from glucli.formats.text.document import Document
from glucli.formats.text.parsing import SYNTAXES
from glucli.progress import Progress
from glucli.sources import names
from glucli.sources.choice import candidates, choose_weights
from glucli.sources.folder import Folder, document_in
from glucli.sources.headers import read_index
from glucli.sources.shards import RANK_FOLDER, WeightSet, require_inside, set_of
from glucli.sources.source import Source
from glucli.sources.unread import is_unread, unread_because
from glucli.wording import listed

# Deep enough for snapshots/COMMIT in the Hub's cache, and for a trainer's output/checkpoint-N.
_SEARCH_DEPTH = 2
_MOST_SEARCHED = 500


def file_source(name: str, folder: Folder, file: str, progress: Progress) -> Source:
    if names.is_config(file):
        return _config_source(name, folder, file)
    if file.endswith(".distcp") or file == names.DISTRIBUTED_TABLE:  # Each stands for its folder.
        readable = names.DISTRIBUTED_TABLE in candidates(folder)
        file = names.DISTRIBUTED_TABLE if readable else (*names.unread_among(folder.files), file)[0]
    if is_unread(file):
        raise InputError(name, unread_because(file))
    if file == names.ADAPTER_CONFIG:  # It gives no shapes, so it stands for its weights.
        if not (adapters := [file for file in candidates(folder) if names.is_adapter(file)]):
            raise InputError(name, "has no adapter weights beside it, and alone it gives no shapes")
        file = adapters[0]
    # Ollama and the Hub's cache keep weights under names with no suffix.
    if not names.format_of(file) and not format_by_content(folder.open(file)):
        kinds = f"a config ({', '.join(SYNTAXES)}) nor a safetensors, GGUF or PyTorch file"
        raise InputError(name, f"neither {kinds}")
    return _checkpoint_source(name, folder, file, progress)


def folder_source(name: str, folder: Folder, progress: Progress) -> Source:
    if names.PIPELINE_CONFIG in folder.files and (parts := _models_below(folder)):
        raise InputError(
            name, f"a diffusers pipeline; name one of its parts: {listed(parts, 'or')}"
        )
    if files := candidates(folder):
        if RANK_FOLDER.fullmatch(folder.name):
            return _checkpoint_source(name, folder, files[0], progress)
        weights = choose_weights(folder, _as_config_prefers(folder, files))
        return _with_weights(name, folder, weights, progress)
    unread = _unread_in(folder)
    if config := next((file for file in names.CONFIGS if file in folder.files), None):
        source = _config_source(name, folder, config)
        if unread is None:
            return source
        why = f"{unread} is {unread_because(unread)}"
        return replace(source, has_weights=True, unread=why, notes=(why,))
    if unread:
        raise InputError(folder.path(unread), unread_because(unread))
    return _only_model_in(name, folder, progress)


def _config_source(name: str, folder: Folder, file: str) -> Source:
    config = document_in(folder, file)
    return Source(
        name, config, quantization_config=_first(folder, names.quantizer_configs_for(file))
    )


def _unread_in(folder: Folder) -> str | None:
    """Find weights that glu doesn't read, here or in DeepSpeed's folder for the last step."""
    files = names.unread_among(folder.files)
    steps = [child for child in folder.folders if child.startswith("global_step")]
    if step := max(steps, key=lambda child: (len(child), child), default=None):
        files += [f"{step}/{file}" for file in names.unread_among(folder.child(step).files)]
    return files[0] if files else None


def _checkpoint_source(name: str, folder: Folder, file: str, progress: Progress) -> Source:
    """Open the set of weights that a checkpoint file or an index stands for."""
    if RANK_FOLDER.fullmatch(folder.name):
        folder, file = folder.child(".."), f"{folder.name}/{file}"
    return _with_weights(name, folder, set_of(folder, file), progress)


def _with_weights(name: str, folder: Folder, weights: WeightSet, progress: Progress) -> Source:
    index, notes = read_index(folder, weights, progress)
    source = Source(name, tensors=index, has_weights=True, notes=weights.notes + notes)
    if index.format == "gguf":  # It describes itself, and a config beside it may be another's.
        return source
    config = names.config_for(weights.name, folder.files)
    return replace(
        source,
        config=document_in(folder, config) if config else None,
        adapter_config=_first(folder, [names.ADAPTER_CONFIG] * names.is_adapter(weights.name)),
        quantization_config=_first(folder, names.QUANTIZER_CONFIGS),
    )


def _first(folder: Folder, files: Sequence[str]) -> Document | None:
    return next((document_in(folder, file) for file in files if file in folder.files), None)


def _as_config_prefers(folder: Folder, files: list[str]) -> list[str]:
    """Put first the file that transformers would load, if config.json names one."""
    config = _first(folder, ["config.json"])
    named = config and config.data.get("transformers_weights")
    if config is None or not isinstance(named, str):
        return files
    require_inside(config.file, named)
    return [named, *files] if folder.has(named) else files


def _only_model_in(name: str, folder: Folder, progress: Progress) -> Source:
    """Open a folder that has no model under the usual names, if there is no doubt what is meant."""
    configs = sorted(filter(names.is_config, folder.files))
    below = _models_below(folder)
    if len(below) == 1:
        source = folder_source(name, folder.child(below[0]), progress)
        return replace(source, notes=(f"read {below[0]}, the only model below", *source.notes))
    if len(configs) == 1 and not below:
        return Source(name, document_in(folder, configs[0]))
    cause = "holds no config.json and no weights"
    if choices := below or configs:
        cause += f"; name what to read: {listed(choices, 'or', 6)}"
    raise InputError(name, cause)


def _models_below(folder: Folder) -> list[str]:
    """Return the nearest sub-folders that hold a model."""
    level = [""]
    for _ in range(_SEARCH_DEPTH):
        level = [
            f"{parent}{child}/"
            for parent in level
            for child in sorted(folder.child(parent).folders)
            if not child.startswith(".")
        ]
        if len(level) > _MOST_SEARCHED:
            break
        if found := [path for path in level if _holds_model(folder.child(path))]:
            return found
    return []


def _holds_model(folder: Folder) -> bool:
    return bool(candidates(folder)) or any(config in folder.files for config in names.CONFIGS)
