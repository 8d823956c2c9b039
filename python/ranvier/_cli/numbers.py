"""Numbers as arguments."""

import argparse
from collections.abc import Callable
from typing import Any


def number(kind: type, low: float, high: float) -> Callable[[str], Any]:
    """An argparse type that checks the range."""

    def number(text: str) -> Any:
        value = kind(text)
        if not low <= value <= high:
            raise argparse.ArgumentTypeError(f"{text} is not from {low:g} to {high:g}")
        return value

    return number
