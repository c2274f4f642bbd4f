"""Spares the garbage collector the searches that would find nothing."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager

# An import, or a few hundred waiting trials, hold far more objects than Python's default allows
# for. The first kind stay, and the second are freed as their trial ends.
_YOUNG_OBJECTS = 50_000


@contextmanager
def collecting_rarely() -> Iterator[None]:
    """Afterwards the setting is as it was, unless someone else has changed it."""
    was, *older = gc.get_threshold()
    if is_raised := 0 < was < _YOUNG_OBJECTS:
        gc.set_threshold(_YOUNG_OBJECTS, *older)
    try:
        yield
    finally:
        young, *older = gc.get_threshold()
        if is_raised and young == _YOUNG_OBJECTS:
            gc.set_threshold(was, *older)
