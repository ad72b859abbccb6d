"""Options that several commands share."""

import ast
import contextlib
import json
from typing import Annotated, Any

import typer

from believer.errors import BelieverError

EnvArgs = Annotated[
    list[str] | None,
    typer.Option("--env-arg", metavar="KEY=VALUE", help="An argument for the environment."),
]
AsJson = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]

_PYTHON_CONSTANTS = {"True": True, "False": False, "None": None}


def parse_pairs(pairs: list[str] | None) -> dict[str, Any]:
    """Read KEY=VALUE options. A value is JSON or a Python literal where it is one, else text."""
    values = {}
    for pair in pairs or []:
        key, equals, text = (part.strip() for part in pair.partition("="))
        if not key or not equals:
            raise BelieverError(f"expected KEY=VALUE, got {pair!r}")
        values[key] = _parse_value(text)
    return values


def _parse_value(text: str) -> Any:
    for parse in (json.loads, int, float):
        try:
            return parse(text)
        except ValueError:
            continue
    if text.startswith(("(", "[", "{")):
        with contextlib.suppress(ValueError, SyntaxError, TypeError):
            json.dumps(literal := ast.literal_eval(text))  # A run has to be able to record it.
            return literal
    return _PYTHON_CONSTANTS.get(text, text)
