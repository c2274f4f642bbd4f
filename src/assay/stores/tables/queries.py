"""Turns filters into SQL that SQLite, PostgreSQL and ClickHouse all run."""

import re
from base64 import urlsafe_b64decode, urlsafe_b64encode
from collections.abc import Sequence
from typing import Any, NamedTuple

import msgspec
import sqlalchemy as sa
from sqlalchemy.ext.compiler import compiles
from sqlalchemy.sql.functions import FunctionElement

from assay.core.errors import UsageError
from assay.core.jsonform import encode
from assay.stores.filters import (
    ExperimentFilter,
    Filter,
    ItemFilter,
    ObservationFilter,
    RevisionFilter,
    ScoreFilter,
    TraceFilter,
)
from assay.stores.searching import search_forms
from assay.stores.tables.rows import escape, key, micros, token
from assay.stores.tables.schema import (
    CASES,
    EXPERIMENTS,
    ITEMS,
    REVISIONS,
    SCORES,
    SPANS,
    TRACES,
    Query,
    Table,
)

Condition = sa.ColumnElement[bool]

_COLUMNS = {"case": "case_id", "user": "user_id"}
_ONLY_INDEXED = {"source": "human", "passed": False, "failed": True}
"""These fields have an index of the rows with one value."""
_POSITION_FUNCTIONS = {"sqlite": "instr", "postgresql": "strpos"}
_MAX_INTEGER = (1 << 63) - 1
_PLAIN_PARTS = re.compile(r"(?=([a-z0-9][a-z0-9 ]{2,15}))")
_RARE_TO_COMMON = "kvbywgpfmucdlhrsnioate"
EMPTY: sa.ColumnElement[str] = sa.literal_column("''")


class Listing(NamedTuple):
    """How one kind of filter is answered, newest first."""

    table: Table
    tie_breakers: tuple[str, ...]
    indexed: tuple[str, ...] = ()
    """The fields that have an index, the most selective first."""


LISTINGS: dict[type, Listing] = {
    ExperimentFilter: Listing(EXPERIMENTS, ("run_id",), ("run_id", "code_version", "eval")),
    ScoreFilter: Listing(
        SCORES,
        ("score_id",),
        ("score_id", "trace_id", "source", "run_id", "run_name", "dataset", "passed", "name"),
    ),
    RevisionFilter: Listing(REVISIONS, (), ("score_id",)),
    TraceFilter: Listing(
        TRACES,
        ("trace_id",),
        ("trace_id", "session_id", "run_id", "run_name", "dataset", "user", "failed", "name"),
    ),
    ObservationFilter: Listing(SPANS, ("trace_id", "op_id"), ("trace_id", "user", "model")),
}


class Position(FunctionElement[int]):
    """Where a text first holds another, counting from 1."""

    inherit_cache = True


@compiles(Position)
def _compile_position(element: Position, compiler: Any, **options: Any) -> str:
    name = _POSITION_FUNCTIONS.get(compiler.dialect.name, "position")
    return f"{name}({compiler.process(element.clauses, **options)})"


class MayMatch(FunctionElement[bool]):
    """False only where a text does not fit a GLOB pattern. Other databases need no such help."""

    inherit_cache = True


@compiles(MayMatch)
def _compile_may_match(element: MayMatch, compiler: Any, **options: Any) -> str:
    if compiler.dialect.name != "sqlite":
        return "1 = 1"
    return " GLOB ".join(compiler.process(clause, **options) for clause in element.clauses)


class Unindexed(FunctionElement[Any]):
    """A column whose index must not be used, since SQLite cannot tell which is the best."""

    inherit_cache = True


@compiles(Unindexed)
def _compile_unindexed(element: Unindexed, compiler: Any, **options: Any) -> str:
    column: str = compiler.process(element.clauses, **options)
    return f"+{column}" if compiler.dialect.name == "sqlite" else column


def conditions(org: str, where: Filter[Any], online_since: float) -> list[Condition]:
    """The conditions of any filter but an `ItemFilter`."""
    table, _, indexed = LISTINGS[type(where)]
    given = {name: v for name, v in msgspec.structs.asdict(where).items() if v is not None}
    found = [table.c.org == key(org)]
    if "since" in given:
        found.append(table.c.time >= micros(given.pop("since")))
    if "until" in given:
        found.append(table.c.time < micros(given.pop("until")))
    usable = (n for n in indexed if n in given and given[n] == _ONLY_INDEXED.get(n, given[n]))
    best = next(usable, None)
    for name, value in given.items():
        column = table.c[_COLUMNS.get(name, name)]
        if isinstance(value, bool):
            helps = name == best or (name == "live" and best in (None, "name"))
            found.append((column if helps else Unindexed(column)) == sa.text(str(int(value))))
            continue
        found.append((column if name == best else Unindexed(column)) == key(value))
        if name == best:
            # Spelt out, since an index that leaves out empty values is only used if it is.
            found.append(column == sa.text("'human'") if name == "source" else column != EMPTY)
    if table is SCORES:
        found.append((table.c.rule == EMPTY) | (table.c.time >= micros(online_since)))
    if table is SPANS:
        found.append(table.c.is_call == sa.text("1"))
    return found


def newest_first(org: str, where: Filter[Any], cursor: str | None, online_since: float) -> Query:
    """Each matching row's body, followed by the columns that a cursor is made of."""
    table, tie_breakers, _ = LISTINGS[type(where)]
    order = [table.c[name] for name in ("time", *tie_breakers)]
    query = sa.select(table.c.body, *order).where(*conditions(org, where, online_since))
    if cursor is not None:
        after = read_cursor(cursor, [int] + [str] * len(tie_breakers))
        query = query.where(table.c.time <= after[0], sa.tuple_(*order) < sa.tuple_(*after))
    return query.order_by(*(column.desc() for column in order))


def items_in_order(org: str, where: ItemFilter, cursor: str | None) -> Query:
    order = (ITEMS.c.case_offset, ITEMS.c.repeat)
    query = sa.select(ITEMS.c.trial_offset, *order).where(*item_conditions(org, where, cursor))
    return query.order_by(*order)


def item_conditions(org: str, where: ItemFilter, cursor: str | None) -> list[Condition]:
    item = ITEMS.c
    run = [item.org == key(org), item.run_id == key(where.run_id)]
    found = list(run)
    if cursor is not None:
        after = read_cursor(cursor, [int, int])
        place = sa.tuple_(item.case_offset, item.repeat)
        found += [item.case_offset >= after[0], place > sa.tuple_(*after)]
    if where.check is not None:
        statuses = [where.status] if where.status else ["fail", "error"]
        found.append(_holds_any(item.checks, [token(where.check, status) for status in statuses]))
    elif where.status is not None:
        found.append(item.status == key(where.status))
    if where.tag is not None:
        found.append(_holds_any(item.tags, [token(where.tag)]))
    if where.repeat is not None:
        found.append(item.repeat == max(-1, min(where.repeat, _MAX_INTEGER)))
    if where.case_ids is not None:
        named = cases_named(org, where.run_id, where.case_ids)
        found.append(item.case_offset.in_(sa.select(CASES.c.byte_offset).where(*named)))
    if where.flaky is not None:
        passes = count_of(item.status == "pass")
        flaky = sa.select(item.case_offset).where(*run).group_by(item.case_offset).correlate(None)
        flaky = flaky.having(passes > 0, passes < sa.func.count())
        found.append((item.case_offset.in_ if where.flaky else item.case_offset.not_in)(flaky))
    if where.search:
        forms = search_forms(where.search)
        if part := _rarest_part(forms[0]):
            found.append(MayMatch(item.search, f"*{part}*"))
        found.append(_holds_any(item.search, list(map(escape, forms))))
    return found


def _rarest_part(text: str) -> str | None:
    """SQLite stops wherever a search's first letter is, so a rare one makes a scan much quicker."""
    parts: list[str] = _PLAIN_PARTS.findall(text)
    return min(parts, key=lambda part: _RARE_TO_COMMON.find(part[0]), default=None)


def cases_named(org: str, run_id: str, case_ids: Sequence[str]) -> list[Condition]:
    names = [key(case) for case in case_ids] or [key(None)]
    return [CASES.c.org == key(org), CASES.c.run_id == key(run_id), CASES.c.case_id.in_(names)]


def count_of(condition: Condition) -> sa.ColumnElement[Any]:
    return sa.func.sum(sa.case((condition, 1), else_=0))


def _holds_any(column: sa.ColumnElement[Any], texts: Sequence[str]) -> Condition:
    return sa.or_(*(Position(column, text) > 0 for text in texts))


def write_cursor(values: Sequence[Any]) -> str:
    return urlsafe_b64encode(encode(tuple(values))).decode().rstrip("=")


def read_cursor(cursor: str, kinds: list[type]) -> list[Any]:
    try:
        values = msgspec.json.decode(urlsafe_b64decode(cursor + "=="), type=list[int | str])
    except ValueError:
        values = []
    if list(map(type, values)) != kinds or not all(map(_fits_a_column, values)):
        raise UsageError(
            "This cursor is not one that this listing gave. Start from the first page."
        )
    return values


def _fits_a_column(value: int | str) -> bool:
    return "\0" not in value if isinstance(value, str) else 0 <= value <= _MAX_INTEGER
