"""Header detection, and the mapping of columns to the roles head, relation, tail and time."""

import re
import unicodedata
from dataclasses import asdict, dataclass, replace

from tkgdist.config.schema import ROLES, Columns, DataSettings
from tkgdist.data.times import INTERVAL_HINT, is_time_like
from tkgdist.errors import UserError

_ALIASES = {
    "head": ("head", "subject", "source"),
    "relation": ("relation", "predicate", "relation_type"),
    "tail": ("tail", "object", "target"),
    "time": ("time", "date", "timestamp", "ts"),
}
_TIME_WORD = "(?:date|time|timestamp|ts|year|day|at|on)"
_END_WORD = "(?:end|ended|until|stop|finish)"
_END_COLUMN_NAME = re.compile(
    f"(?:{_TIME_WORD}|valid|occurs)?_?{_END_WORD}_?{_TIME_WORD}?"
    f"|(?:{_TIME_WORD}|valid)_?to|to_?{_TIME_WORD}"
)
_MAX_HEADER_SEARCH_ROWS = 20


@dataclass(frozen=True)
class ColumnMapping:
    """The column index of each role in one file or table."""

    header: list[str] | None
    indices: dict[str, int]
    # Extra columns without a name might be end times, so they must be constant.
    unnamed_extra_indices: list[int]
    ignored_end_column: str | None = None

    def get_column_name(self, role: str) -> str | int:
        """Return the header name of the column of `role`, or its index if there is no header."""
        index = self.indices[role]
        return index if self.header is None else self.header[index]


def adapt_model_settings(settings: DataSettings, first_rows: list[list[str]]) -> DataSettings:
    """Return a model's `settings`, adapted to a file that starts with `first_rows`.

    The settings describe the training file, so `columns` is reset unless it applies to this one.
    """
    row_keys = [set(map(_normalize_name, row)) for row in first_rows[:_MAX_HEADER_SEARCH_ROWS]]
    if configured_keys := _get_configured_keys(settings.columns):
        columns_apply = any(configured_keys <= keys for keys in row_keys)
    else:
        columns_apply = not any(set(ROLES) <= keys for keys in row_keys)
    return replace(settings, header=None, columns=settings.columns if columns_apply else Columns())


def find_header(rows: list[list[str]], settings: DataSettings) -> int | None:
    """Return the index of the header in `rows`, or None. Rows before the header are a title.

    Args:
        rows: The first non-empty rows of a file.
        settings: `header` overrides detection, and `columns` adds recognised names.
    """
    if settings.header is False:
        return None
    known_keys = {alias for aliases in _ALIASES.values() for alias in aliases}
    known_keys |= _get_configured_keys(settings.columns)
    for index, row in enumerate(rows[:_MAX_HEADER_SEARCH_ROWS]):
        match_count = len(known_keys.intersection(map(_normalize_name, row)))
        has_time = any(map(is_time_like, row))
        if match_count >= 4 or (match_count >= 2 and not has_time):
            return index
        if sum(map(bool, row)) >= len(ROLES):
            if settings.header or (not has_time and _differs_from_facts(row, rows[index + 1 :])):
                return index
            break
    return 0 if settings.header else None


def map_columns(
    header: list[str] | None, column_count: int, columns: Columns, location: str, for_model: bool
) -> ColumnMapping:
    """Assign a column to each role, or raise UserError if that is ambiguous.

    Args:
        header: The column names, or None if the input has none.
        column_count: The number of columns in the input.
        columns: The names or indices from `data.columns`, which take precedence.
        location: The prefix of error messages.
        for_model: Whether the input is for a trained model, so may omit the head or tail column.
    """
    configured = {role: column for role, column in asdict(columns).items() if column is not None}
    if ("head" in configured) != ("tail" in configured):
        set_role, unset_role = ("head", "tail") if "head" in configured else ("tail", "head")
        raise UserError(
            f"data.columns.{set_role} is set, so set data.columns.{unset_role} too: a name such as "
            f"SOURCE may mean something else in {location}."
        )
    end_names = [name for name in header or [] if _END_COLUMN_NAME.fullmatch(_normalize_name(name))]
    if end_names and "time" not in configured:
        raise UserError(
            f"{location}: the column {end_names[0]!r} gives facts a start and an end. "
            f"{INTERVAL_HINT} To use one column and ignore the other, name it in data.columns.time."
        )
    indices = {
        role: _find_configured_column(role, column, header, column_count, location)
        for role, column in configured.items()
    }
    omitted_role = _find_omitted_role(header) if for_model else None
    roles = [role for role in ROLES if role != omitted_role]
    for default_index, role in enumerate(roles):
        if role in indices:
            continue
        if header is not None:
            indices[role] = _find_column_by_alias(role, header, indices, location)
        elif column_count >= len(ROLES):
            indices[role] = default_index
        else:
            raise UserError(
                f"{location}: found {column_count} of the 4 columns head, relation, tail and time. "
                "Separate them with commas, semicolons or tabs. Facts with no time are not "
                "supported."
            )
    if len(set(indices.values())) < len(indices):
        assignments = ", ".join(f"{role}={indices[role]}" for role in roles)
        raise UserError(
            f"{location}: one column has two roles ({assignments}). Set all of data.columns."
        )
    extra_indices = [index for index in range(column_count) if index not in indices.values()]
    extra_names = [header[index] for index in extra_indices] if header else []
    is_implicit = header is None and len(configured) < len(ROLES)
    return ColumnMapping(
        header,
        {role: indices[role] for role in roles},
        unnamed_extra_indices=extra_indices if is_implicit else [],
        ignored_end_column=next((name for name in extra_names if name in end_names), None),
    )


def _normalize_name(name: str) -> str:
    return re.sub(r"[\s_-]+", "_", unicodedata.normalize("NFKC", name).strip().casefold())


def _get_configured_keys(columns: Columns) -> set[str]:
    return {_normalize_name(name) for name in asdict(columns).values() if isinstance(name, str)}


def _differs_from_facts(row: list[str], later_rows: list[list[str]]) -> bool:
    """Distinguish a header from a fact with an invalid time: no name recurs in its column."""
    recurs = any(a and a == b for later in later_rows for a, b in zip(row, later, strict=False))
    return not recurs and any(is_time_like(cell) for later in later_rows for cell in later)


def _find_omitted_role(header: list[str] | None) -> str | None:
    """Return "head" or "tail" if a three-column `header` lacks only that role."""
    if header is None or len(header) != len(ROLES) - 1:
        return None
    keys = set(map(_normalize_name, header))
    missing_roles = [role for role in ROLES if keys.isdisjoint(_ALIASES[role])]
    return missing_roles[0] if missing_roles in (["head"], ["tail"]) else None


def _find_configured_column(
    role: str, column: str | int, header: list[str] | None, column_count: int, location: str
) -> int:
    names, key = list(enumerate(header or [])), _normalize_name(str(column))
    matches = [index for index, name in names if name == column]
    matches = matches or [index for index, name in names if _normalize_name(name) == key]
    if len(matches) > 1:
        raise UserError(
            f"{location}: several columns are named {column!r}. "
            f"Set data.columns.{role} to a position."
        )
    if matches and isinstance(column, str):
        return matches[0]
    if str(column).isdecimal() and int(column) < column_count:
        return int(column)
    choices = f"one of {_format_names(header)}, or " if header else ""
    raise UserError(
        f"{location}: there is no column {column!r}. Set data.columns.{role} to {choices}"
        f"a position from 0 to {column_count - 1}."
    )


def _find_column_by_alias(
    role: str, header: list[str], assigned_indices: dict[str, int], location: str
) -> int:
    keys = list(map(_normalize_name, header))
    free_keys = {i: key for i, key in enumerate(keys) if i not in assigned_indices.values()}
    aliases: tuple[str, ...] = _ALIASES[role]
    if role in ("head", "tail"):
        # If `head` and `tail` are both present, a column named `source` is not the head.
        for head_alias, tail_alias in zip(_ALIASES["head"], _ALIASES["tail"], strict=True):
            if head_alias in keys and tail_alias in keys:
                aliases = (head_alias if role == "head" else tail_alias,)
                break
    elif role == "relation" and role in free_keys.values():
        aliases = (role,)
    matches = [index for index, key in free_keys.items() if key in aliases]
    if len(matches) == 1:
        return matches[0]
    if matches:
        raise UserError(
            f"{location}: each of {_format_names([header[index] for index in matches])} could be "
            f"the {role}. Choose with data.columns.{role}."
        )
    time_hint = " Facts with no time are not supported." if role == "time" else ""
    raise UserError(
        f"{location}: the header {_format_names(header)} has no {role} column "
        f"({', '.join(aliases)}). Set data.columns.{role} to its name or position.{time_hint}"
    )


def _format_names(names: list[str]) -> str:
    return ", ".join(repr(name[:40]) for name in names[:30]) + (", ..." if len(names) > 30 else "")
