"""Finds the models that code holds, or refers to by name."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from assay.config import current_project
from assay.core.codehash import CodeWalk

if TYPE_CHECKING:
    from assay.models.model import Model


def models_among(remotes: Iterable[Any]) -> list[Any]:
    return [remote for remote in remotes if hasattr(remote, "chat")]


def models_named(walk: CodeWalk) -> list["Model"]:
    """Code that calls `llm("llm:name")` as it runs holds no model, but the name shows in it."""
    names = [f"llm:{table}" for table in sorted(current_project().settings.llm)]
    if not (mentioned := list(filter(walk.mentions, names))):
        return []
    from assay.models.model import llm

    return [llm(name) for name in mentioned]
