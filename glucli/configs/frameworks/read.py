"""Tell whose config a document is, and hand it to that trainer's reader."""

from glucli.configs.frameworks.common import GuessedTrainer, OpenRelative
from glucli.configs.frameworks.registry import suggested_by
from glucli.formats.text.document import Document
from glucli.reading.reading import Reading


def read_trainer(document: Document, open_relative: OpenRelative) -> Reading | None:
    attempts = (trainer.read(document, open_relative) for trainer in suggested_by(document.data))
    return next(filter(None, attempts), None)


def yields_to_in_house(reading: Reading, *, own_keys: bool) -> bool:
    """Drop a mere guess at the trainer where it would refuse the file, or the user names keys."""
    guessed = any(isinstance(doubt, GuessedTrainer) for doubt in reading.doubts)
    return guessed and (own_keys or any(r.rule == "activation-unknown" for r in reading.problems))
