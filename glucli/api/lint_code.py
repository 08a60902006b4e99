"""What `lint` makes of models in Python: building them, or saying that they were not built."""

from collections.abc import Iterator
from typing import get_args

from msgspec import Struct

from glucli.api.built import code_subject, library_of
from glucli.api.lint_inputs import CodeInput
from glucli.api.opening import builder_input, builder_subject, entry_subject, library_built
from glucli.api.subjects import identified
from glucli.errors import InputError
from glucli.rules.subject import Need, Subject
from glucli.rules.unchecked import Unchecked
from glucli.settings.code import CodeEntry
from glucli.settings.resolved import Settings
from glucli.sources.source import Source
from glucli.wording import listed

_PASS_THE_FLAG = "pass --build, which runs this repository's code; or ignore not-checked"


class Building(Struct, frozen=True):
    """Exists only when the command line says `--build`. All that lint runs goes through it."""

    verbose: bool
    settings_file: str | None

    def code(self, item: CodeInput) -> Subject:
        if item.entry is None:
            return code_subject(item.name, item.settings, verbose=self.verbose)
        if item.entry.configs is None:
            return entry_subject(item.entry, item.settings, verbose=self.verbose)
        config = builder_input(item.name)
        return builder_subject(item.entry, config, item.settings, verbose=self.verbose)

    def config(self, source: Source, settings: Settings) -> tuple[Subject, list[Unchecked]]:
        """Have its library build a config. One that it can't build is still read."""
        if not library_of(source.config):
            return identified(source, settings), []
        try:
            return library_built(source, settings, verbose=self.verbose), []
        except InputError as error:
            subject = identified(source, settings)
            how = "name the code that builds it under [tool.glu.builders], or ignore not-checked"
            is_known = subject.reading is None or subject.reading.certain
            return subject, [] if is_known else [Unchecked("--build", error.cause, how)]


def not_built(entry: CodeEntry, config: str | None = None) -> Unchecked:
    asked = f"what {entry.code} builds from it" if config else f"the model {entry.name}"
    at = None if config else entry.document.locate(entry.key)
    return Unchecked(asked, "code is run only with --build", _PASS_THE_FLAG, at)


def idle_builder(entry: CodeEntry) -> Unchecked:
    how = "correct the pattern, which starts at this file's folder, or delete it"
    at = entry.document.locate(entry.key)
    return Unchecked(f"the configs of {entry.code}", f"no file matches {entry.name}", how, at)


def unseen(subject: Subject) -> Iterator[Unchecked]:
    """Yield what watching a model left open, of all that was asked about it."""
    reading = subject.reading
    if reading is None or reading.origin != "built":
        return
    asked = listed([need for need in get_args(Need) if subject.asks_for(need)])
    is_empty = not any(subject.blocks())
    if reading.doubts and (asked or is_empty):
        doubt = reading.doubts[0]
        yield Unchecked(asked or subject.name, doubt.what, doubt.how_to_know)
    elif is_empty and not library_of(reading.document):
        how = "name the whole model; `glu audit --build` shows what glu sees"
        yield Unchecked(subject.name, "glu saw no FFN in it", how)
