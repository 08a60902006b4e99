"""Read a config from its text, and sum a reading up in plain tuples."""

from textwrap import dedent

from glucli.configs.read import read_config
from glucli.formats.text.parsing import parse_document


def read(text, name="config.yaml", **options):
    return read_config(parse_document(name, dedent(text).encode()), **options)


def units(reading):
    """Return (variant, d_model, d_ff, count) for each block."""
    return [
        (
            block.unit.variant.name if block.unit.variant else block.unit.title,
            block.unit.d_model,
            block.unit.d_ff,
            block.count,
        )
        for _, block in reading.model.blocks()
    ]


def first_block(reading):
    return reading.model.stacks[0].blocks[0]


def remarks(reading):
    return [(remark.rule, remark.severity) for remark in reading.problems]


def doubts(reading):
    return " | ".join(doubt.what for doubt in reading.doubts)
