"""Notes the programs that trials start, since Assay cannot see a model call that one makes."""

import sys
from collections.abc import Iterable
from types import FrameType

from assay.config import current_project
from assay.core.file_activity import Use
from assay.core.results import Doubt
from assay.core.spans import FUNCTION
from assay.tracing.capture import ModelCall, current_capture, step_var

# The standard library asks the system about itself with these, as each SDK has it do once.
_SYSTEM_QUERIES = ("platform", "ctypes.util", "uuid")


def note_program(use: Use, name: str) -> None:
    """A listener for `observing_files`."""
    if use != "program" or not name or (capture := current_capture()) is None:
        return
    if isinstance(step := step_var.get(), ModelCall) and step.provider == FUNCTION:
        return  # The function says what it used, or its cost is unknown already.
    frame: FrameType | None = sys._getframe()
    while frame is not None:
        if frame.f_globals.get("__name__") in _SYSTEM_QUERIES:
            return
        frame = frame.f_back
    if name not in capture.programs:
        capture.programs += (name,)


def why_uncounted(programs: Iterable[str]) -> str | None:
    """How these leave a cost unknown, unless the project says that they call no model."""
    if names := set(programs):  # Most trials have none, and need not look the project up.
        names.difference_update(current_project().settings.programs_without_models)
    if not names:
        return None
    listed = ", ".join(f'"{name}"' for name in sorted(names))
    return (
        f"the application started {listed}, and Assay cannot see another program's model calls. If "
        f"there are none, add programs_without_models = [{listed}] to assay.toml."
    )


def doubts_of_programs(programs: Iterable[str]) -> list[Doubt]:
    why = why_uncounted(programs)
    return [Doubt(f"Model calls may be missing: {why}")] if why else []
