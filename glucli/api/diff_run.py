"""`diff --run`: add each layer's output error to a comparison of the weights."""

from importlib import import_module
from os import PathLike, fspath

from msgspec import Struct, structs

from glucli.api.subjects import required_reading
from glucli.api.text_runs import location, read_text, runnable
from glucli.errors import needs_extra
from glucli.progress import Progress
from glucli.reading.reading import Reading
from glucli.results.diff import Comparison, TextRun
from glucli.rules.subject import Subject
from glucli.sources.hub_id import HubId

_MOST_TOKENS = 4096  # Every layer's inputs are held at once.


class ReferenceRun(Struct, frozen=True):
    """A reference and the text to run it on."""

    reference: Subject
    where: HubId
    text: str | None
    words: str

    @classmethod
    def of(
        cls, reference: Subject, name: str | PathLike[str], text: str | PathLike[str] | None
    ) -> "ReferenceRun":
        """Refuse what can't be run before any weights are read."""
        words = read_text(text, _MOST_TOKENS)
        runnable(reference)
        with needs_extra("probe"):
            import_module("glucli.runtime.probe.loading")
        return cls(reference, location(name), None if text is None else fspath(text), words)

    def measured(
        self, weights: Comparison, candidate: Reading, device: str, progress: Progress
    ) -> Comparison:
        from glucli.api.engines import engine_for
        from glucli.runtime import devices
        from glucli.runtime.probe import loading, run
        from glucli.runtime.replay.compare import replay
        from glucli.runtime.replay.judging import judged
        from glucli.runtime.replay.recording import record

        subject, reading = self.reference, required_reading(self.reference)
        on, params = devices.pick_device(device), reading.total_params or 0
        dtype = loading.widest_that_fits(params, on)
        with loading.room_for(params, dtype, on):
            progress("Loading the reference", 0, 1)
            loaded = loading.load(subject, self.where, dtype)
            windows = run.cut(subject.name, loaded, self.words, None, _MOST_TOKENS)
            loaded.model.to(on)
            recordings = record(subject, loaded, windows, progress)
            del loaded
            layers = replay((reading, candidate), recordings, engine_for(device), on, progress)
        ran = TextRun(self.text, sum(map(len, windows.ids)), str(on), devices.dtype_name(dtype))
        notes = [f"only the first {_MOST_TOKENS:,} tokens were run"] if windows.cut_short else []
        return judged(structs.replace(weights, run=ran, notes=(*weights.notes, *notes)), layers)
