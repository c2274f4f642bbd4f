"""Outputs that already exist, as the system under test."""

from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from msgspec import UNSET

from assay.core.errors import TargetError, UsageError
from assay.core.fields import dig
from assay.core.jsonform import digest, preview
from assay.datasets.errors import RowError
from assay.datasets.layout import Layout
from assay.datasets.sources import FileSource
from assay.tracing.capture import current_capture

Source = str | Path | Mapping[Any, Any] | Iterable[Mapping[str, Any]]


class Recorded:
    """Gives each trial the output that was recorded for its case and repeat."""

    def __init__(
        self, source: Source, output: str, id: str, repeat: str | None, encoding: str | None
    ) -> None:
        self._file: FileSource | None = None
        self._given: Mapping[Any, Any] | list[Any] = []
        if isinstance(source, str | Path):
            self._file = FileSource(str(source))
        else:
            self._given = source if isinstance(source, Mapping) else list(source)
        self._fields = (output, id, repeat)
        self._encoding = encoding
        self._outputs: dict[str, dict[int, Any]] = {}

    def files(self) -> list[Path]:
        return [] if self._file is None else [self._file.path]

    @property
    def most_repeats(self) -> int:
        return max(map(len, self._outputs.values()), default=0)

    def __assay_identity__(self) -> Any:
        return [self._fields, digest(self._given), *filter(None, [self._encoding])]

    def prepare(self) -> None:
        if isinstance(self._given, Mapping):
            self._outputs = {str(case): {0: output} for case, output in self._given.items()}
            return
        output_field, id_field, repeat_field = self._fields
        outputs: dict[str, dict[int, Any]] = {}
        for where, row in self._rows():
            repeats = outputs.setdefault(str(_field(row, id_field, "id", where)), {})
            repeat = _field(row, repeat_field, "repeat", where) if repeat_field else len(repeats)
            if isinstance(repeat, str) and repeat.strip().isdecimal():
                repeat = int(repeat)  # A table's cells are text.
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
        if self._file is None:
            for number, row in enumerate(self._given, 1):
                yield f"Recorded output {number}", row
            return
        file = self._file
        if not file.path.exists():
            raise UsageError(f"The recorded outputs are missing: there is no {file.path}.")
        # A table's header is found by the column that names each row's case.
        layout = Layout(
            columns={"input": self._fields[1]}, encoding=self._encoding, caller="recorded"
        )
        for line, row in file.rows(layout):
            where = f"{file.label}, {file.unit} {line}" if line else file.label
            if isinstance(row, RowError):
                raise UsageError(f"{where}: {row}")
            yield where, row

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
    source: Source,
    output: str = "output",
    *,
    id: str = "id",
    repeat: str | None = None,
    encoding: str | None = None,
) -> Recorded:
    """A target that replays outputs from a file, from rows, or from `{case id: output}`.

    `output` and `id` are dotted fields of each row. Rows with one id are that case's repeats,
    in the order of the field `repeat`, or else as they come.
    """
    return Recorded(source, output, id, repeat, encoding)


def _field(row: Any, field: str, option: str, where: str) -> Any:
    value = dig(row, field)
    if value is UNSET and isinstance(row, dict):
        value = {str(key).casefold(): item for key, item in row.items()}.get(
            field.casefold(), UNSET
        )
    if value is UNSET:
        raise UsageError(
            f"{where} has no field {field!r}: {preview(row)}. Name the right one with {option}=."
        )
    return value
