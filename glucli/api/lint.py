"""Check the model configs in files and folders."""

import os
from collections.abc import Iterable, Sequence
from contextlib import nullcontext
from typing import TYPE_CHECKING, get_args

from msgspec import structs

from glucli.api.lint_code import Building, idle_builder, not_built, unseen
from glucli.api.lint_inputs import CodeInput, Discovered, Input, find_inputs
from glucli.api.lint_reading import Template, open_input, syntax_finding
from glucli.api.subjects import identified, require_groups, required_reading
from glucli.errors import InputError, UsageError, refuse_beside
from glucli.ffn.targets import make_targets
from glucli.formats.text.document import Document
from glucli.reading.reading import Reading, Unusable
from glucli.results.common import FailOn, Finding, fails
from glucli.results.lint import CheckedFile, Lint, Notice
from glucli.rules.catalogue import judge, met_needs, run_rules, unmet_needs
from glucli.rules.subject import Need, Subject
from glucli.rules.unchecked import Unchecked, merged
from glucli.settings.code import CodeEntry
from glucli.settings.discovery import Discovery
from glucli.settings.globs import absolute, is_within
from glucli.settings.ignores import IgnoreFilter
from glucli.settings.resolved import Flags, Settings
from glucli.sources.local import open_relative
from glucli.sources.names import settings_path
from glucli.sources.source import Source
from glucli.sources.walk import Walker
from glucli.wording import listed

if TYPE_CHECKING:
    from glucli.api.lint_base import Baseline


def lint(
    *paths: str | os.PathLike[str],
    base: str | None = None,
    build: bool = False,
    verbose: bool = False,
    tp: int | Sequence[int] | None = None,
    ep: int | Sequence[int] | None = None,
    quant: str | Sequence[str] | None = None,
    group_size: int | None = None,
    engine: str | None = None,
    select: Sequence[str] | None = None,
    extend_select: Sequence[str] = (),
    ignore: Sequence[str] = (),
    fail_on: FailOn | None = None,
    allow_empty: bool = False,
    config: str | os.PathLike[str] | None = None,
    isolated: bool = False,
    force_exclude: bool = False,
    respect_gitignore: bool = True,
    stdin_filename: str | None = None,
) -> Lint:
    """Check files, folders (the current one by default) and checkpoints; "-" reads stdin.

    The arguments are the flags of `glu lint`. A missing path or bad settings raise a GluError.
    `build` runs the repository's code: the models and builders in its settings, and sources such
    as `model.py:GPT(Config())`.
    """
    selected = None if select is None else tuple(select)
    if selected == () and not extend_select:
        raise UsageError("--select names no rule, so nothing would be checked")
    if selected and not extend_select and set(selected) <= set(ignore):
        raise UsageError("--ignore names every rule in --select, so nothing would be checked")
    target = make_targets(tp, ep, quant, group_size, engine)
    flags = Flags(selected, tuple(extend_select), tuple(ignore), target, fail_on)
    named = [os.fspath(path) for path in paths] or ["-" if stdin_filename else "."]
    if "-" not in named:
        refuse_beside("paths that leave out -", stdin_filename=stdin_filename)
    discovery = Discovery(flags, config=config, isolated=isolated)
    walker = Walker(gitignore=respect_gitignore)
    inputs = find_inputs(named, discovery, walker, force_exclude, stdin_filename, build)
    building = Building(verbose, absolute(config) if config else None) if build else None
    baseline = None if base is None else _baseline(base, named, building)
    with baseline.revision if baseline else nullcontext():
        run = _Run(baseline, building)
        # Checkpoints first: each takes its config along, which is then not checked alone.
        for item in sorted(inputs, key=_turn):
            run.check(item)
        if baseline:
            baseline.record_deletions(list(filter(os.path.isdir, named)), discovery)
    for folder in filter(os.path.isdir, named):
        run.report_idle_builders(absolute(folder), discovery.for_path(folder))
    run.report_unused_ignores(walked=[absolute(path) for path in named])
    if group_size is not None and not allow_empty:
        require_groups(run.subjects())
    result = run.result()
    if result.checked or result.errors or result.findings or allow_empty:
        return result
    nothing = Notice(listed(named), "found no model to check; --allow-empty accepts that")
    return structs.replace(result, errors=[nothing])


def _turn(item: Discovered) -> int:
    if isinstance(item, CodeInput):
        return 2
    return 1 if isinstance(item, Input) and not item.checkpoint else 0


def _baseline(base: str, named: Sequence[str], building: Building | None) -> "Baseline":
    from glucli.api.lint_base import Baseline

    return Baseline(base, [*map(settings_path, named)], building)


class _Run:
    def __init__(self, baseline: "Baseline | None", building: Building | None) -> None:
        self._baseline = baseline
        self._building = building
        self._code: dict[tuple[str, str | None], CodeInput] = {}
        self._ignores = IgnoreFilter()
        self._seen: set[str] = set()
        self._inherited: dict[tuple[str, str], Document | None] = {}
        self._subjects: list[tuple[Subject, Settings]] = []
        self._findings: dict[tuple[object, ...], Finding] = {}
        self._failed = False
        self._checked: list[CheckedFile] = []
        self._notices: list[Notice] = []
        self._errors: list[Notice] = []

    def check(self, item: Discovered) -> None:
        if isinstance(item, Notice):
            self._notices.append(item)
        elif isinstance(item, InputError):
            self._errors.append(Notice(item.file, item.cause))
        elif isinstance(item, CodeInput):
            key = absolute(item.name), item.entry.root if item.entry else None
            if self._code.setdefault(key, item) is item:
                self._check_code(item)
        elif not (item.checkpoint and absolute(item.path) in self._seen):
            try:
                self._read(item)
            except InputError as error:
                self._refused(error, item)

    def _check_code(self, item: CodeInput) -> None:
        if self._building and not (item.as_text and item.as_text.piped is not None):
            try:
                self._judge_code(self._building.code(item), item)
            except InputError as error:
                self._refused(error, item.as_text or Input(item.name, item.settings, named=True))
            return
        assert item.entry
        if self._baseline:
            self._baseline.uncompared[item.name] = None
        if item.as_text is None:
            self._keep_on_entry(not_built(item.entry), item.entry, item.settings)
            return
        self.check(item.as_text)
        read = (subject for subject, _ in self._subjects[-1:] if subject.name == item.name)
        findings = run_rules(not_built(item.entry, item.name), item.name)
        self._keep(findings, item.settings, next(read, Subject(item.name)))

    def _judge_code(self, subject: Subject, item: CodeInput) -> None:
        gaps: list[Unchecked] = []
        if self._baseline:
            subject, gaps = self._baseline.compare_built(subject, item)
        self._record(subject, settings_path(subject.name), gaps, item.settings)

    def _keep_on_entry(self, gap: Unchecked, entry: CodeEntry, settings: Settings) -> None:
        document = entry.document
        written = Subject(document.file, Reading(None, "settings", document=document))
        self._keep(run_rules(gap, document.file), settings, written)

    def report_idle_builders(self, folder: str, settings: Settings) -> None:
        """Only a walk of all that a pattern can match shows that it matches nothing."""
        for entry in settings.builders.values():
            configs = (absolute(item.name) for item in self._code.values() if item.as_text)
            is_used = entry.configs and any(map(entry.configs.matches, configs))
            if not is_used and is_within(entry.root, folder):
                self._keep_on_entry(idle_builder(entry), entry, settings)

    def _read(self, item: Input) -> None:
        opened = open_input(item) or self._former_model(item)
        if isinstance(opened, Source):
            source = structs.replace(opened, open_relative=self._inherit)
            subject, gaps = (
                self._building.config(source, item.settings)
                if self._building
                else (identified(source, item.settings), [])
            )
            if subject.reading:
                self._judge(subject, opened, gaps, item.settings)
                return
            if item.named and not item.checkpoint:
                self._notices.append(Notice(item.path, "not a model config"))
        elif isinstance(opened, Template):
            self._pass_over_template(item)
        elif opened:
            self._notices.append(opened)
        if self._baseline and opened and not item.checkpoint:
            for gap in self._baseline.lost(item.path, item.settings):
                self._keep(run_rules(gap, item.path), item.settings, Subject(item.path))

    def _pass_over_template(self, item: Input) -> None:
        why, settings = "a template, which is not a config until it is filled in", item.settings
        self._notices.append(Notice(item.path, why))
        subject = Subject(item.path, asked=settings.targets, budget=settings.budget)
        how = "check the filled-in file, and list the template under exclude"
        for gap in merged(Unchecked(n, why, how) for n in get_args(Need) if subject.asks_for(n)):
            self._keep(run_rules(gap, item.path), settings, subject)

    def _former_model(self, item: Input) -> Source | Notice | Template | None:
        """Open a file that no longer looks like a model, if it was one before it was edited."""
        baseline = self._baseline
        edited = baseline and baseline.revision.is_edited(item.path)
        if baseline and edited and baseline.was_a_model(item.path, item.settings):
            return open_input(structs.replace(item, named=True))
        return None

    def _refused(self, error: InputError, item: Input) -> None:
        """The file at fault may be one that the input inherits from, or lies beside."""
        finding = syntax_finding(error, item)
        if self._baseline:
            self._baseline.uncompared[item.path] = None
        if finding is None:
            self._errors.append(Notice(error.file, error.cause))
            return
        if error.file != item.path:
            self._notices.append(Notice(item.path, f"not checked, since {error.file} won't parse"))
        if self._is_new(finding.file):
            self._checked.append(CheckedFile(finding.file, "unknown", False, width_known=False))
            self._keep([finding], item.settings, Subject(finding.file))

    def _inherit(self, document: Document, relative: str) -> Document | None:
        """Open an inherited config, once for all the files beside this one."""
        key = os.path.dirname(document.file), relative
        if key not in self._inherited:
            self._inherited[key] = open_relative(document, relative)
        return self._inherited[key]

    def _is_new(self, file: str) -> bool:
        before = len(self._seen)
        self._seen.add(absolute(file))
        return len(self._seen) > before

    def _judge(
        self, subject: Subject, source: Source, gaps: list[Unchecked], settings: Settings
    ) -> None:
        own = source.tensors.name if source.tensors else source.config and source.config.file
        if not self._is_new(own or source.name):
            return
        for shard in source.tensors.shards if source.tensors else ():
            self._seen.add(absolute(shard.source.name))
        if source.config:
            self._seen.add(absolute(source.config.file))
        if source.config and self._baseline:
            previous = self._baseline.previous(source.config.file, settings)
            subject = structs.replace(subject, previous=previous)
            gaps = gaps + self._baseline.compare(subject, source.config.file)
        self._record(subject, source.name, gaps, settings)

    def _record(
        self, subject: Subject, file: str, gaps: list[Unchecked], settings: Settings
    ) -> None:
        """Run the rules. `file` is for the findings that have no line."""
        reading, open_ends = required_reading(subject), [*unseen(subject)]
        findings, unchecked = judge(subject, file)
        for gap in gaps + open_ends:
            findings += run_rules(gap, file, subject.document)
        if reading.model or reading.adapter or findings:
            covered = (n for n in met_needs(subject, settings.disabled) if n not in unchecked)
            entry = subject.name, reading.origin, reading.certain, _knows_widths(reading)
            self._checked.append(CheckedFile(*entry, () if open_ends else tuple(covered)))
        elif reading.doubts:
            self._notices.append(Notice(subject.name, reading.doubts[0].what))
        self._subjects.append((subject, settings))
        kept = self._keep(findings, settings, subject)
        # Every in-house reading is inferred; of any other, say what a failure rests on.
        guess = next((d for d in reading.doubts if d.assumed and not isinstance(d, Unusable)), None)
        matters = not open_ends if reading.origin == "built" else fails(kept, "warning")
        if guess and reading.origin != "in-house" and matters:
            self._notices.append(Notice(subject.name, f"{guess.what}; {guess.how_to_know}"))

    def _keep(
        self, findings: Iterable[Finding], settings: Settings, subject: Subject
    ) -> list[Finding]:
        kept = list(self._ignores.sift(findings, settings, subject))
        for finding in kept:
            # Each heir of a faulty file meets its fault, and would word the advice its own way.
            fault = finding.rule, absolute(finding.file), finding.line, finding.column
            self._findings.setdefault((*fault, finding.severity, finding.message), finding)
            self._failed |= fails([finding], settings.fail_on)
        return kept

    def subjects(self) -> list[Subject]:
        return [subject for subject, _ in self._subjects]

    def report_unused_ignores(self, walked: Sequence[str]) -> None:
        by_file: dict[str, tuple[Settings, list[Subject]]] = {}
        for subject, settings in self._subjects:
            self._keep(self._ignores.unused_comments(settings, subject), settings, subject)
            if settings.per_file_ignores and (self._building or not self._code):
                by_file.setdefault(settings.files[-1], (settings, []))[1].append(subject)
        for file, (settings, subjects) in by_file.items():
            # Only a walk of all that the settings govern can show that an entry matches nothing.
            if any(is_within(absolute(file), folder) for folder in walked):
                self._keep(
                    self._ignores.unused_entries(settings, subjects), settings, Subject(file)
                )

    def _skipped_rules(self) -> dict[str, str]:
        per_file = [
            unmet_needs(subject) | dict.fromkeys(sorted(settings.disabled), "selection")
            for subject, settings in self._subjects
        ]
        first = per_file[0] if per_file else {}
        return {rule: need for rule, need in first.items() if all(rule in s for s in per_file)}

    def _files_read(self) -> list[str]:
        files = {document.file for document in self._inherited.values() if document}
        files.update(*(subject.files for subject, _ in self._subjects))
        return sorted(files.union(entry.file for entry in self._checked))

    def result(self) -> Lint:
        baseline = self._baseline
        return Lint(
            findings=sorted(
                self._findings.values(), key=lambda f: (f.file, f.line or 0, f.column or 0, f.rule)
            ),
            failed=self._failed,
            checked=self._checked,
            files_read=self._files_read(),
            ignored=len(self._ignores.ignored),
            skipped_rules=self._skipped_rules(),
            notices=self._notices,
            errors=list(dict.fromkeys(self._errors)),
            base=baseline.revision.commit if baseline else None,
            changes=baseline.changes if baseline else [],
            uncompared=list(baseline.uncompared) if baseline else [],
        )


def _knows_widths(reading: Reading) -> bool:
    if reading.model is None:
        return reading.adapter is not None
    if reading.origin == "built" and not reading.certain:
        return False
    return all(b.knows("d_ff") and not b.guesses("d_ff") for _, b in reading.model.blocks())
