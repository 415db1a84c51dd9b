"""Parses JSON without Python's extensions NaN and Infinity."""

import json


def parse_strict_json(text):
    return json.loads(text, parse_constant=_reject_constant)


def _reject_constant(constant):
    raise ValueError(f"{constant} is not valid JSON")
