"""Read a config given as a dict, as if from a config.json."""

import json

from glucli.configs.transformers.read import read_transformers
from glucli.formats.text.json_text import parse_json


def read(config, **options):
    return read_transformers(parse_json("config.json", json.dumps(config, indent=2)), **options)
