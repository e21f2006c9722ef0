"""What the commands share."""

import json
import sys

import typer

FAULT, BAD_INPUT, INTERRUPTED = 1, 2, 130


def comma_list(metavar: str, description: str) -> object:
    return typer.Option(metavar=f"{metavar},...", help=description, show_default=False)


def tell(text: str) -> None:
    print(text, file=sys.stderr)


def print_json(document: object) -> None:
    print(json.dumps(document, allow_nan=False, check_circular=False))
