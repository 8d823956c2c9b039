"""Progress bars, through tqdm."""

import contextlib
import importlib.util
import sys
from collections.abc import Callable, Iterator
from typing import Any


@contextlib.contextmanager
def bar(total: int, show: bool | None, **options: Any) -> Iterator[Callable[[float], Any]]:
    """Yields a function that takes how much of `total` is done.

    By default the bar shows on a terminal or in a notebook. `options` are tqdm's.
    """
    if show is None:
        show = "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())
    if show and importlib.util.find_spec("tqdm") is None:
        print("Install tqdm for a progress bar.", file=sys.stderr)
        show = False
    if not show:
        yield lambda done: None
        return
    from tqdm import tqdm

    with tqdm(total=total, unit_scale=True, **options) as shown:
        yield lambda done: shown.update(round(done) - shown.n)
        shown.update(total - shown.n)
