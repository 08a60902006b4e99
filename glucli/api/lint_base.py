"""`lint --base`: what has happened to each model since a revision."""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from msgspec import structs

from glucli.api.forks import own_copy
from glucli.api.lint_code import Building
from glucli.api.lint_earlier import EarlierCode, InstalledCopyError
from glucli.api.lint_inputs import CONFIG_SUFFIXES, CodeInput
from glucli.api.subjects import identified
from glucli.configs.edits import opaque_edits, quantization_edits
from glucli.configs.keys import dotted
from glucli.errors import InputError, UsageError
from glucli.ffn.change import Change, compare_models
from glucli.ffn.model import Model
from glucli.formats.text.document import Document
from glucli.formats.text.unresolved import MORE_FLAGS
from glucli.reading.reading import Reading
from glucli.results.lint import FileChange
from glucli.rules.subject import Subject
from glucli.rules.unchecked import Unchecked
from glucli.settings.discovery import Discovery
from glucli.settings.globs import absolute
from glucli.settings.resolved import Settings
from glucli.sources.git import Revision
from glucli.sources.names import settings_path
from glucli.sources.own_code import definitions, source_of
from glucli.sources.walk import NEVER_WALKED

_NOTHING = Model(())
_SOURCED = re.compile(r"(?m)^[ \t]*(?:source|\.)[ \t]+((?:\$\([^)\n]*\)|[^\s;])+)")
_WRITE_IT = "write the value in the file; if the change is meant, ignore not-checked for it"
_REVIEW_IT = "review that edit; if it is meant, ignore not-checked"
_NAME_IT = "if it sizes the FFN, name it under [tool.glu.keys]; or check the code with --build"


class Baseline:
    def __init__(self, ref: str, named: Sequence[str], building: Building | None) -> None:
        self.revision = Revision(ref, named[0])
        if stranger := next((path for path in named if not self.revision.holds(path)), None):
            raise UsageError(f"--base compares within one repository, and {stranger} is outside it")
        self.changes: list[FileChange] = []
        self.uncompared: dict[str, None] = {}
        self._blamed: dict[Path, str] = {}
        self._building = building
        self._code = EarlierCode(self.revision, building) if building else None

    def previous(self, file: str, settings: Settings) -> Reading | None:
        """Return a config as it read then. One that could not be read was no model."""
        with suppress(InputError):
            if earlier := self.revision.holds(file) and self.revision.earlier_self(file):
                if self._building:
                    return self._building.config(earlier, settings)[0].declared
                return identified(earlier, settings).declared
        return None

    def compare_built(self, subject: Subject, item: CodeInput) -> tuple[Subject, list[Unchecked]]:
        """Build the base revision's version too, and compare the two."""
        name, entry, after = item.name, item.entry, subject.declared
        assert after
        if not self.revision.holds(
            entry.root if entry and not item.as_text else settings_path(name)
        ):
            self.uncompared[name] = None
            return subject, []
        try:
            before = self._built_then(item)
        except InstalledCopyError as error:
            why, how = f"{error.file} {error.cause}", "install the project with pip install -e"
            return subject, self._gaps(name, [Unchecked("--base", why, how)])
        except InputError as error:
            how = "install what that revision needs; if it was broken, ignore not-checked this once"
            gap = Unchecked("--base", f"{name} could not be built there: {error}", how)
            return subject, self._gaps(name, [gap])
        subject = structs.replace(subject, previous=before)
        change = _change(before, after)
        if change.differences:
            was = self.revision.earlier_name(name) if item.as_text else name
            was = was if before else None
            renamed = bool(was and item.as_text and was != self.revision.name_of(name))
            self.changes.append(FileChange(name, was, renamed, change))
        if before is None or not self.revision.has_edits():
            return subject, []
        if change.gaps:
            self.uncompared[name] = None
        gaps = [*_unseen(before, after)]
        return subject, self._gaps(name, gaps or [*_edits(subject, before, after, change)])

    def _built_then(self, item: CodeInput) -> Reading | None:
        assert self._code
        if item.entry is None:
            return self._code.named(item.name, item.settings)
        if item.as_text:
            return self._code.config(item.name, item.entry, item.settings)
        return self._code.model(item.entry, item.settings)

    def compare(self, subject: Subject, file: str) -> list[Unchecked]:
        """Record how a config differs from `subject.previous`, and return what can't be told."""
        before, after = subject.previous, subject.declared
        if not self.revision.holds(file):
            self.uncompared[file] = None
            return []
        if before and before.model and not (after and after.model):
            return self._gaps(file, [_no_longer_a_model()])
        if after is None:
            return []
        change = _change(before, after)
        if change.differences:
            was = before.document.file if before and before.document else None
            renamed = was not in (None, self.revision.name_of(file))
            self.changes.append(FileChange(file, was, renamed, change))
        gaps = [*_unsettled_additions(after.model or _NOTHING, change)]
        if before:
            gaps += (*_edits(subject, before, after, change), *self._edited_copies(file, after))
        if before and after.document and (change.gaps or MORE_FLAGS in after.document.data):
            gaps += self._edited_sources(after.document)
        return self._gaps(file, gaps)

    def _edited_copies(self, config: str, reading: Reading) -> Iterator[Unchecked]:
        """An edit to the trainer's FFN concerns all its configs, and is reported at the first."""
        files, classes = own_copy(reading)
        for file in filter(self.revision.is_edited, files):
            was = self.revision.earlier_name(file)
            then = self.revision.bytes_of(was) if was else b""
            if definitions(then, classes) != definitions(source_of(file), classes):
                self.uncompared[config] = None
                if self._blamed.setdefault(file, config) == config:
                    why = f"the FFN's code has changed in {os.path.relpath(file)}"
                    yield Unchecked("--base", why, _REVIEW_IT)

    def _edited_sources(self, script: Document) -> Iterator[Unchecked]:
        """What a script leaves unknown may be set in a file that it sources."""
        paths = _SOURCED.findall(script.text) if script.syntax == "shell" else ()
        for name in dict.fromkeys(path.strip("\"'").rpartition("/")[2] for path in paths):
            if self.revision.has_edited_a_file_named(name):
                why = f"the script sources {name}, which has changed and may set its sizes"
                yield Unchecked("--base", why, _WRITE_IT)

    def was_a_model(self, file: str, settings: Settings) -> bool:
        before = self.previous(file, settings)
        return bool(before and before.model)

    def lost(self, file: str, settings: Settings) -> list[Unchecked]:
        """Ask after a file that holds no model now."""
        return self._gaps(file, [_no_longer_a_model()] if self.was_a_model(file, settings) else [])

    def record_deletions(self, folders: Sequence[str], discovery: Discovery) -> None:
        roots = [os.path.join(os.path.realpath(folder), "") for folder in folders]
        for path in self.revision.deleted():
            root = next(filter(path.startswith, roots), None)
            if root is None:
                continue
            file, steps = os.path.relpath(path), path.removeprefix(root).split("/")
            if {*steps}.isdisjoint(NEVER_WALKED):
                self._record_deletion(file, discovery)
        for folder in folders:
            self._record_dropped_models(folder, discovery.for_path(folder))

    def _record_dropped_models(self, folder: str, settings: Settings) -> None:
        if self._code is None or not settings.files:
            return
        kept = {entry.code for entry in settings.models.values()}
        with suppress(InputError):
            for name, entry in self._code.models_in(folder).items():
                if name not in settings.models and entry.code not in kept:
                    self._deleted(entry.code, entry.code, self._code.former(entry, settings))

    def _record_deletion(self, file: str, discovery: Discovery) -> None:
        settings = discovery.for_path(file)
        if settings.excludes(absolute(file)):
            return
        before, builder = None, settings.builder_of(file)
        if self._code and builder:
            with suppress(InputError):
                before = self._code.config(file, builder, settings)
        elif file.lower().endswith(CONFIG_SUFFIXES):
            before = self.previous(file, settings)
        self._deleted(file, self.revision.name_of(file), before)

    def _deleted(self, file: str, was: str, before: Reading | None) -> None:
        if before and before.model:
            change = compare_models(before.model, _NOTHING)
            self.changes.append(FileChange(file, was, False, change, deleted=True))

    def _gaps(self, file: str, gaps: list[Unchecked]) -> list[Unchecked]:
        if gaps:
            self.uncompared[file] = None
        return gaps


def _change(before: Reading | None, after: Reading) -> Change:
    old, new = (before and before.model) or _NOTHING, after.model or _NOTHING
    edits = quantization_edits(before.quantizer, after.quantizer) if before else {}
    return compare_models(old, new, revised=True, edits=edits)


def _unseen(before: Reading, after: Reading) -> Iterator[Unchecked]:
    then, now = before.routing_steps, after.routing_steps
    if doubts := (*after.doubts, *before.doubts):
        yield Unchecked("--base", doubts[0].what, doubts[0].how_to_know)
    elif then and now and then != now:
        why = "the router computes its choice or its weights in other steps than it did"
        yield Unchecked("--base", why, _REVIEW_IT)


def _no_longer_a_model() -> Unchecked:
    why = "the file was a model there, and glu finds no sizes in it now"
    how = "look for a lost or misspelt key; if it is no longer a model, delete or exclude it"
    return Unchecked("--base", why, how)


def _edits(
    subject: Subject, before: Reading, after: Reading, change: Change
) -> Iterator[Unchecked]:
    def reread(document: Document) -> Reading | None:
        return subject.with_config(document).declared if subject.with_config else None

    if after.model is None and before.doubts != after.doubts and after.doubts:
        doubt = after.doubts[0]
        yield Unchecked("--base", f"the model has changed, and {doubt.what}", doubt.how_to_know)
    for edit in opaque_edits(before, after, change, reread):
        if edit.unknown == "effect":
            yield Unchecked("--base", edit.what, _REVIEW_IT, edit.at)
        else:
            why = f"{edit.what}, and glu can't tell what that builds"
            how = _WRITE_IT if edit.unknown == "value" else _NAME_IT
            yield Unchecked("--base", why, how, edit.at)


def _unsettled_additions(model: Model, change: Change) -> Iterator[Unchecked]:
    """A new part has nothing to be compared with, but a width written for it is a changed value."""
    added = {(each.stack, each.role) for each in change.differences if each.before is None}
    for stack, block in model.blocks():
        key = block.key_of("d_ff")
        if key and (stack.name, block.role) in added and not block.knows("d_ff"):
            why = f"{dotted(key)} is new, and glu can't tell what it builds"
            yield Unchecked("--base", why, _WRITE_IT, key)
