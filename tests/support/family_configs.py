"""Read a config given as a dict, as if from a config.json."""

import json

from glucli.formats.json_text import parse_json
from glucli.identify.families.read import read_transformers


def read(config, **options):
    return read_transformers(parse_json("config.json", json.dumps(config, indent=2)), **options)
