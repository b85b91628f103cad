"""A progress bar that is displayed only on a terminal."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager


@contextmanager
def show_progress(total: int | None, unit: str = "frame") -> Iterator[Callable[[int], object]]:
    """Yield a function that advances a bar on standard error by a number of steps.

    Parameters
    ----------
    total : int or None
        The number of steps, or None if it is unknown.
    unit : str
        The name of a step.
    """
    if not sys.stderr.isatty():
        yield lambda steps: None
        return

    from tqdm import tqdm

    with tqdm(total=total, unit=unit, leave=False) as bar:
        yield bar.update
