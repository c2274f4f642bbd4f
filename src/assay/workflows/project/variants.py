"""An eval's variants: their values, and the names that their runs are kept under."""

import os
from collections.abc import Iterable, Mapping
from itertools import islice, product
from math import prod
from pathlib import Path, PurePath
from typing import Any

from assay.core.arguments import option
from assay.core.errors import UsageError, did_you_mean
from assay.core.groups import Variant
from assay.core.jsonform import decode, digest, preview
from assay.core.lazy import late_pattern
from assay.core.redaction import redact

MAX_VARIANTS = 100
GRAPH = "graph"
"""The key under which `graph={"name": target}` varies the target itself."""
SEPARATOR = "--"

Grid = dict[str, dict[str, Any]]
"""For each key, its values by their labels."""

_LONGEST_LABEL = 40
_LONGEST_SUFFIX = 80
_NOT_IN_A_NAME = late_pattern(r"[^\w.\-]+")


def read_grid(graph: Any, variants: Any) -> Grid:
    """Empty for an eval that has no variants."""
    if variants is not None and (not isinstance(variants, Mapping) or not variants):
        raise UsageError(
            'variants= takes a dict of lists, as in {"model": ["small", "large"]}, '
            f"not {preview(variants)}."
        )
    given = dict(variants or {})
    for key in given:
        if not isinstance(key, str) or not key.isidentifier() or key == GRAPH:
            raise UsageError(
                f"The keys of variants= are keyword arguments of the target, so {key!r} will not "
                'do. To compare targets, write graph={"name": target, ...}.'
            )
    if isinstance(graph, Mapping):
        given = {GRAPH: graph, **given}
    return checked_size({key: _labelled(key, values) for key, values in given.items()})


def checked_size(grid: Grid) -> Grid:
    if (count := prod(map(len, grid.values()))) > MAX_VARIANTS:
        sizes = " x ".join(f"{len(values):,} of {key}" for key, values in grid.items())
        raise UsageError(
            f"There would be {count:,} variants ({sizes}), and an eval may have {MAX_VARIANTS}. "
            "Vary fewer things at once."
        )
    return grid


def expand_grid(eval: str, grid: Grid) -> dict[str, tuple[Variant, dict[str, Any]]]:
    """Each variant with its values, by the name that its runs are kept under.

    That name depends on its own labels alone, so it keeps its baseline when the grid changes.
    """
    found: dict[str, tuple[Variant, dict[str, Any]]] = {}
    taken: dict[str, str] = {}
    for chosen in product(*grid.values()) if grid else ():
        labels = dict(zip(grid, chosen, strict=True))
        words = (label if key == GRAPH else f"{key}={label}" for key, label in labels.items())
        variant, name = Variant(eval, ", ".join(words), labels), _stored_name(eval, labels)
        if (other := taken.setdefault(name.casefold(), variant.name)) != variant.name:
            raise UsageError(
                f"The variants {other!r} and {variant.name!r} would share the folder {name}. "
                'Name their values apart, as in {"short": ..., "long": ...}.'
            )
        found[name] = variant, {key: grid[key][label] for key, label in labels.items()}
    return found


def chosen_values(given: Iterable[str] | Mapping[str, Any]) -> dict[str, list[Any]]:
    """The `variant` option by key, from a dict or from texts of the form KEY=VALUE."""
    if isinstance(given, Mapping):
        return {key: list(x) if isinstance(x, list | tuple) else [x] for key, x in given.items()}
    chosen: dict[str, list[Any]] = {}
    for text in [given] if isinstance(given, str) else given:
        key, equals, value = text.partition("=")
        key, value = (key.strip(), value.strip()) if equals else (GRAPH, text)
        chosen.setdefault(key, []).append(value)
    return chosen


def narrowed_grid(eval: str, grid: Grid, chosen: Mapping[str, list[Any]]) -> Grid:
    """Each chosen key has just the chosen values, whether or not the grid had it or them."""
    grid = dict(grid)
    for key, values in chosen.items():
        if key not in grid:
            if key == GRAPH:
                raise UsageError(
                    f"The eval {eval!r} has no named targets. "
                    f"Write {option('variant', 'KEY=VALUE')} to choose by a key."
                )
            grid |= read_grid(None, {key: list(map(_typed, values))})
            continue
        known, grid[key] = grid[key], {}
        for value in values:
            if (label := _label_among(known, value)) in known:
                grid[key][label] = known[label]
            else:
                grid[key] |= _labelled(key, [_new_value(eval, key, known, value)])
    return checked_size(grid)


def _new_value(eval: str, key: str, known: Mapping[str, Any], given: Any) -> Any:
    """A value of the same kind as the declared ones. Text cannot stand for a name or an object."""
    if key != GRAPH and not isinstance(given, str):
        return given
    plain = str | int | float | PurePath | None
    if key == GRAPH or not all(
        isinstance(value, plain) and _label(key, value) == label for label, value in known.items()
    ):
        raise UsageError(
            f"The eval {eval!r} has no variant with {key}={given}. It has {', '.join(known)}."
            f"{did_you_mean(str(given), known)} Those are names, so add another in the code."
        )
    if all(isinstance(value, PurePath) for value in known.values()):
        return Path(given)
    return given if all(isinstance(value, str) for value in known.values()) else _typed(given)


def _label_among(known: Mapping[str, Any], wanted: Any) -> str:
    same = (label for label, value in known.items() if type(value) is str and value == wanted)
    return str(wanted) if str(wanted) in known else next(same, str(wanted))


def _typed(value: Any) -> Any:
    """From a command line, 0.7 is a number and true is True."""
    try:
        return decode(value) if isinstance(value, str) else value
    except ValueError:
        return value


def _labelled(key: str, values: Any) -> dict[str, Any]:
    where = "graph=" if key == GRAPH else f"variants[{key!r}]"
    if isinstance(values, str | bytes) or not isinstance(values, Iterable):
        raise UsageError(f"{where} must be a list. Write [{values!r}] for one value.")
    if isinstance(values, Mapping):
        pairs = [(_label(where, name), value) for name, value in values.items()]
    else:
        pairs = [(_label(where, value), value) for value in islice(values, MAX_VARIANTS + 1)]
    if not pairs:
        raise UsageError(f"{where} is empty, so there is nothing to run. Give it a value.")
    if len(pairs) > MAX_VARIANTS:
        raise UsageError(f"{where} has more than the {MAX_VARIANTS} variants that an eval may.")
    labelled = dict(pairs)
    for label, _ in pairs:
        if sum(label == other for other, _ in pairs) > 1:
            raise UsageError(
                f"{where} has {label!r} twice. Remove one, or name the values with a dict."
            )
    return labelled


def _label(where: str, value: Any) -> str:
    if isinstance(value, os.PathLike):
        value = str(os.fspath(value)).replace(os.sep, "/")
    if value is None or isinstance(value, str | int | float):
        text = str(value)
    elif not (text := getattr(value, "__name__", "") or _model_label(value)):
        raise UsageError(
            f"{where} has a value with no name of its own, a {type(value).__name__}. "
            'Name the values with a dict, as in {"short": ..., "long": ...}.'
        )
    label = " ".join(redact(text).split())
    if label == text and 0 < len(label) <= _LONGEST_LABEL:
        return label
    return f"{label[: _LONGEST_LABEL - 8]}…{digest(redact(text))[:6]}"


def _model_label(value: Any) -> str:
    """Without reading its settings, which a variant that is not run may lack."""
    return repr(value).removeprefix("<model ").removesuffix(">") if hasattr(value, "chat") else ""


def _stored_name(eval: str, labels: Mapping[str, str]) -> str:
    parts = (
        label if key == GRAPH or label[0].isalpha() else f"{key}-{label}"
        for key, label in sorted(labels.items())
    )
    suffix = SEPARATOR.join(_NOT_IN_A_NAME.sub("-", part) for part in parts)
    if len(suffix.encode()) > _LONGEST_SUFFIX or suffix.endswith("."):
        start = suffix.encode()[: _LONGEST_SUFFIX - 9].decode(errors="ignore")
        suffix = f"{start}-{digest(dict(labels))[:8]}"
    return f"{eval}{SEPARATOR}{suffix}"
