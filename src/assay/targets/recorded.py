"""Outputs that already exist, as the system under test."""

from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import msgspec
from msgspec import UNSET

from assay.config import current_project
from assay.core.errors import TargetError, UsageError
from assay.core.fields import dig
from assay.core.jsonform import digest, preview
from assay.tracing.capture import current_capture

Source = str | Path | Mapping[Any, Any] | Iterable[Mapping[str, Any]]


class Recorded:
    """Gives each trial the output that was recorded for its case and repeat."""

    def __init__(self, source: Source, output: str, id: str, repeat: str | None) -> None:
        self._source = source if isinstance(source, str | Path | Mapping) else list(source)
        self._fields = (output, id, repeat)
        self._outputs: dict[str, dict[int, Any]] = {}

    def files(self) -> list[Path]:
        return [current_project().root / self._source] if self._is_file else []  # type: ignore[operator]

    @property
    def _is_file(self) -> bool:
        return isinstance(self._source, str | Path)

    def __assay_identity__(self) -> Any:
        return [self._fields, None if self._is_file else digest(self._source)]

    def prepare(self) -> None:
        if isinstance(self._source, Mapping):
            self._outputs = {str(case): {0: output} for case, output in self._source.items()}
            return
        output_field, id_field, repeat_field = self._fields
        outputs: dict[str, dict[int, Any]] = {}
        for where, row in self._rows():
            repeats = outputs.setdefault(str(_field(row, id_field, "id", where)), {})
            repeat = _field(row, repeat_field, "repeat", where) if repeat_field else len(repeats)
            if type(repeat) is not int or repeat in repeats:
                raise UsageError(
                    f"{where}: the repeat {preview(repeat)} is not a new whole number."
                )
            repeats[repeat] = _field(row, output_field, "output", where)
        self._outputs = {
            case: dict(enumerate(repeats[number] for number in sorted(repeats)))
            for case, repeats in outputs.items()
        }

    def _rows(self) -> Iterator[tuple[str, Any]]:
        if not self._is_file:
            for number, row in enumerate(self._source, 1):  # type: ignore[arg-type]
                yield f"Recorded output {number}", row
            return
        where = str(self._source)
        try:
            with self.files()[0].open(encoding="utf-8-sig") as lines:
                for number, line in enumerate(lines, 1):
                    where = f"{self._source}, line {number}"
                    if line.strip():
                        yield where, msgspec.json.decode(line)
        except (OSError, ValueError, RecursionError) as error:
            raise UsageError(f"{where}: cannot read the recorded outputs: {error}") from error

    async def __call__(self, input: Any) -> Any:
        trial = current_capture()
        if trial is None:
            raise UsageError("recorded(...) answers only inside an eval: pass it as graph=.")
        repeats = self._outputs.get(trial.case, {})
        if trial.repeat not in repeats:
            # Giving one output twice would make a flaky system look stable.
            raise TargetError(
                f"{len(repeats)} outputs are recorded for this case, "
                f"and the run needs {trial.repeat + 1}."
            )
        return repeats[trial.repeat]


def recorded(
    source: Source, output: str = "output", *, id: str = "id", repeat: str | None = None
) -> Recorded:
    """A target that replays outputs from a JSONL file, from rows, or from `{case id: output}`.

    `output` and `id` are dotted fields of each row. Rows with one id are that case's repeats,
    in the order of the field `repeat`, or else as they come.
    """
    return Recorded(source, output, id, repeat)


def _field(row: Any, field: str, option: str, where: str) -> Any:
    value = dig(row, field)
    if value is UNSET:
        raise UsageError(
            f"{where} has no field {field!r}: {preview(row)}. Name the right one with {option}=."
        )
    return value
