"""One settings file, over those that it extends."""

import os
import re
from pathlib import Path

from msgspec import structs

from glucli.errors import InputError, UsageError, suggestion
from glucli.ffn.model import KeyPath
from glucli.ffn.targets import make_targets
from glucli.formats.text.document import Document
from glucli.limits import MAX_INHERITANCE
from glucli.settings.code import CodeEntry
from glucli.settings.globs import Glob, absolute
from glucli.settings.resolved import FileIgnore, Flags, Settings, rules_named
from glucli.settings.schema import SettingsFile, validate
from glucli.sources.local import LocalFile, read_document


def load(path: Path, extended_by: tuple[str, ...] = ()) -> Settings:
    real = os.path.realpath(path)
    if real in extended_by or len(extended_by) > MAX_INHERITANCE:
        cause = "itself" if real in extended_by else f"more than {MAX_INHERITANCE} files"
        raise InputError(path, f"the settings extend {cause}")
    if LocalFile(path).size == 0:  # An empty glu.toml shields a folder from the settings above it.
        return Settings(files=(str(path),))
    document = read_document(path)
    prefix, table = _table(document)
    try:
        written = validate(table)
        base = Settings()
        if written.extend:
            base = load(path.parent / os.path.expanduser(written.extend), (*extended_by, real))
        return _merged(base, written, document, prefix)
    except UsageError as error:
        raise InputError(path, str(error)) from None
    except re.error as error:
        raise InputError(path, f"invalid path pattern: {error.msg}") from None


def _table(document: Document) -> tuple[KeyPath, object]:
    """Return the settings and where they are. A glu.toml may have the [tool.glu] header too."""
    tool = document.data.get("tool")
    if isinstance(tool, dict) and "glu" in tool:
        return ("tool", "glu"), tool["glu"]
    return (), {} if Path(document.file).name == "pyproject.toml" else document.data


def _merged(base: Settings, written: SettingsFile, document: Document, prefix: KeyPath) -> Settings:
    root = absolute(Path(document.file).parent)
    ignores = tuple(
        FileIgnore(
            Glob.under(root, files), selector, document, (*prefix, "per-file-ignores", files)
        )
        for files, selectors in written.per_file_ignores.items()
        for selector in selectors
    )
    rules_named(ignore.selector for ignore in ignores)
    _check_families(written.families)
    models = {
        name: CodeEntry(code, root, document, (*prefix, "models", name))
        for name, code in written.models.items()
    }
    builders = {
        files: CodeEntry(
            code, root, document, (*prefix, "builders", files), Glob.under(root, files)
        )
        for files, code in written.builders.items()
    }
    flags = Flags(
        None if written.select is None else tuple(written.select),
        tuple(written.extend_select),
        tuple(written.ignore),
        make_targets(written.tp, written.ep, written.quant, written.group_size, written.engine),
        written.fail_on,
    )
    return structs.replace(
        base.under(flags),
        files=(*base.files, document.file),
        per_file_ignores=base.per_file_ignores + ignores,
        exclude=(*base.exclude, *(Glob.under(root, text) for text in written.exclude)),
        budget=written.budget or base.budget,
        key_names={**base.key_names, **written.keys.model_dump(exclude_none=True)},
        aliases={**base.aliases, **written.families},
        models={**base.models, **models},
        builders={**base.builders, **builders},
    )


def _check_families(aliases: dict[str, str]) -> None:
    for known in aliases.values():
        from glucli.configs.transformers.registry import all_families, family_named

        if family_named(known) is None:
            hint = suggestion(known, all_families(), "name a model_type of transformers")
            raise UsageError(f"families: glu knows no family {known!r}; {hint}")
