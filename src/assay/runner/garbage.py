"""Keeps the garbage collector from scanning the trials in flight again and again."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager

_YOUNG_OBJECTS = 50_000


@contextmanager
def collecting_less_often() -> Iterator[None]:
    """A few hundred waiting trials hold far more objects than Python's default allows for.

    Nearly all are freed as their trial ends, so collecting sooner finds nothing.
    """
    young, *older = gc.get_threshold()
    if not 0 < young < _YOUNG_OBJECTS:
        yield  # The application's own choice, or an enclosing run's.
        return
    gc.set_threshold(_YOUNG_OBJECTS, *older)
    try:
        yield
    finally:
        if gc.get_threshold()[0] == _YOUNG_OBJECTS:
            gc.set_threshold(young, *older)
