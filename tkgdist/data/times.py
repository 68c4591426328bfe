"""Parsing a time column: dates in common formats, or integers."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from datetime import date

import numpy as np
import polars as pl

from tkgdist.config.schema import DataSettings
from tkgdist.data.labels import format_excerpt
from tkgdist.data.series import mask_values, to_array
from tkgdist.errors import UserError
from tkgdist.graph import NUMPY_UNITS
from tkgdist.utils.arrays import Array

INTERVAL_HINT = "Intervals are not supported: give each fact one complete date or one integer time."
INTERVAL_MARKER = re.compile(r"<?occurs(Since|Until)>?")

_ISO_FORMAT = "%Y-%m-%d"
# Candidate formats by regex. The regex requires a four-digit year, which %Y does not.
_DATE_FORMATS = {
    r"^\d{4}-": [_ISO_FORMAT],
    r"^\d{4}/": ["%Y/%m/%d"],
    r"^\d{4}\.": ["%Y.%m.%d"],
    r"^\d{8}($|[T ]|\d{6}$)": ["%Y%m%d"],
    r"^\d\d?\.\d\d?\.\d{4}": ["%d.%m.%Y"],
    r"^\d\d?/\d\d?/\d{4}": ["%d/%m/%Y", "%m/%d/%Y"],
    r"^\d\d?-\d\d?-\d{4}": ["%d-%m-%Y", "%m-%d-%Y"],
    r"^\d\d? [A-Za-z]+ \d{4}": ["%d %B %Y"],
    r"^\d\d?-[A-Za-z]+-\d{4}": ["%d-%B-%Y"],
    r"^[A-Za-z]+ \d\d?, \d{4}": ["%B %d, %Y"],
    r"^[A-Za-z]+ \d\d? \d{4}": ["%B %d %Y"],
}
_TIME_OF_DAY_FORMATS = [""] + [
    time_format + zone
    for time_format in [f"{separator}%H:%M{s}" for separator in "T " for s in (":%S", ":%S%.f", "")]
    + [" %I:%M:%S %p", " %I:%M %p", "T%H%M%S", "%H%M%S"]
    for zone in ("", "%#z", " UTC")
]
_COMPACT_DATE = r"^(1[5-9]|2[01])\d\d(0[1-9]|1[0-2])(0[1-9]|[12]\d|3[01])(\d{6})?$"
_MILLISECONDS_PER_TICK = {"unix": 1000, "unix_ms": 1}
_MAX_MILLISECONDS = int(np.datetime64("9999-12-31T23:59:59", "ms").astype(np.int64))
_SPREADSHEET_EPOCH_OFFSET = 25569  # Spreadsheets count days from 30 December 1899.
_ZERO_FRACTION = r"\.(00?|0{4,})"  # 1.000 may be a thousand.
_MAX_INTEGER_TIME = 2**62 - 1  # So that the difference of two times fits in 64 bits.
_MILLISECONDS_PER_DAY = 86_400_000
_FIRST_MONDAY = 4  # 5 January 1970.

ValueLocator = Callable[[Array], tuple[str, str]]
"""Maps a mask over the distinct values to the location and text of the first matching row."""


@dataclass(frozen=True)
class ParsedTimes:
    """Integer times in `unit`, and the `format` that they were parsed with."""

    values: Array
    unit: str
    format: str


def is_time_like(cell: str) -> bool:
    """Return whether `cell` is a number or starts like a date."""
    return bool(re.match(r"[-+]?\d[\d.]*$", cell)) or any(re.match(s, cell) for s in _DATE_FORMATS)


def parse_time(value: str | int | date, settings: DataSettings, unit: str) -> int:
    """Return the query time `value` in a model's time `unit`, parsed with its `settings`."""
    text = (value.isoformat() if isinstance(value, date) else str(value)).strip()
    times = parse_times(pl.Series([text]), settings, unit, lambda _: ("The query's time", text))
    return int(times.values[0])


def parse_times(
    texts: pl.Series, settings: DataSettings, unit: str | None, locate_value: ValueLocator
) -> ParsedTimes:
    """Parse a time column, or raise UserError at the first invalid or ambiguous value.

    Args:
        texts: The distinct values of the column.
        settings: `time_format` overrides detection, and `time_unit` is the bucket size.
        unit: The time unit of a trained model, or None to detect it.
        locate_value: Finds the row of a value for error messages.
    """
    pattern = settings.time_format
    if unit == "integer" or (unit is None and _is_integer_column(texts, pattern)):
        integers = _parse_integers(texts, _MAX_INTEGER_TIME)
        _check_parsed(integers, locate_value, "an integer, as the other times are")
        return ParsedTimes(to_array(integers), "integer", "integer")

    if pattern in (None, "integer"):
        timestamps, pattern = _detect_dates(texts, locate_value)
        integer_hint = "" if unit or pattern else ", or a plain integer"
        _check_parsed(timestamps, locate_value, f"a date such as 2014-01-31{integer_hint}")
    else:
        assert pattern is not None
        timestamps = _parse_with_format(texts, pattern)
        # Typed date columns and printed predictions are ISO, regardless of the training format.
        if timestamps.null_count() == len(texts) and texts.str.contains(r"^\d{4}-").all():
            timestamps, pattern = _parse_dates(texts, _ISO_FORMAT), _ISO_FORMAT
        _check_parsed(timestamps, locate_value, f"a date in the format {pattern}")
    is_weekly = settings.time_unit == "week" and unit in (None, "day")
    unit = "day" if is_weekly else unit or settings.time_unit
    datetimes = to_array(timestamps).astype("datetime64[ms]")
    values = datetimes.astype(f"datetime64[{NUMPY_UNITS[unit]}]").astype(np.int64)
    if is_weekly:
        values -= (values - _FIRST_MONDAY) % 7
    return ParsedTimes(values, unit, pattern)


def _is_integer_column(texts: pl.Series, pattern: str | None) -> bool:
    """Decide by majority, so that one invalid cell is reported and does not change the type."""
    if pattern is not None:
        return pattern == "integer"
    integer_count = texts.str.contains(rf"^[-+]?\d+({_ZERO_FRACTION})?$").sum()
    if 2 * integer_count <= len(texts):
        return False
    return 2 * texts.str.contains(_COMPACT_DATE).sum() < integer_count


def _parse_integers(texts: pl.Series, max_magnitude: int) -> pl.Series:
    integers = texts.str.replace(f"{_ZERO_FRACTION}$", "").cast(pl.Int64, strict=False)
    return mask_values(integers, (integers >= -max_magnitude) & (integers <= max_magnitude))


def _parse_with_format(texts: pl.Series, pattern: str) -> pl.Series:
    """Return milliseconds since 1970 in UTC, or null where `pattern` does not match."""
    if tick := _MILLISECONDS_PER_TICK.get(pattern):
        return _parse_integers(texts, _MAX_MILLISECONDS // tick) * tick
    if pattern == "spreadsheet":
        days = texts.cast(pl.Float64, strict=False) - _SPREADSHEET_EPOCH_OFFSET
        seconds = days * (_MILLISECONDS_PER_DAY // 1000)
        is_in_range = seconds.abs() <= _MAX_MILLISECONDS // 1000
        return mask_values(seconds, is_in_range).round(0).cast(pl.Int64) * 1000
    try:
        parsed = texts.str.strptime(pl.Datetime("ms"), pattern, strict=False, cache=False)
    except pl.ComputeError as error:
        raise UserError(f"data.time_format={pattern} is not usable: {error}") from None
    timestamps = parsed.cast(pl.Int64)
    if not re.search("%[MRT]", pattern):
        return timestamps
    # polars parses an invalid time of day, such as 25:00, as midnight.
    if len(midnight_indices := (timestamps % _MILLISECONDS_PER_DAY == 0).arg_true()):
        midnight_texts = texts.take(midnight_indices)
        times_of_day = midnight_texts.str.strptime(pl.Time, pattern, strict=False, cache=False)
        validated = mask_values(timestamps.take(midnight_indices), times_of_day.is_not_null())
        timestamps = timestamps.set_at_idx(midnight_indices, validated)
    return timestamps


def _parse_dates(texts: pl.Series, date_format: str) -> pl.Series:
    """Parse `texts` as `date_format`, each with an optional time of day."""
    timestamps = pl.Series([None], dtype=pl.Int64).new_from_index(0, len(texts))
    untried_formats = [date_format + time_format for time_format in _TIME_OF_DAY_FORMATS]
    while len(unparsed_indices := (timestamps.is_null() & texts.is_not_null()).arg_true()):
        sample = texts.take(unparsed_indices[:100])
        matches = (f for f in untried_formats if _parse_with_format(sample, f).is_not_null().any())
        if (pattern := next(matches, None)) is None:
            break
        untried_formats.remove(pattern)
        parsed = _parse_with_format(texts.take(unparsed_indices), pattern)
        timestamps = timestamps.set_at_idx(unparsed_indices, parsed)
    return timestamps


def _detect_dates(texts: pl.Series, locate_value: ValueLocator) -> tuple[pl.Series, str]:
    timestamps = pl.Series([None], dtype=pl.Int64).new_from_index(0, len(texts))
    detected_formats = []
    for regex, candidates in _DATE_FORMATS.items():
        if not timestamps.null_count():
            break
        is_match = texts.str.contains(regex)
        if not is_match.any():
            continue
        parsed = {f: _parse_dates(mask_values(texts, is_match), f) for f in candidates}
        best_format, *other_formats = sorted(parsed, key=lambda f: parsed[f].null_count())
        for other_format in other_formats:
            differs = (parsed[best_format] != parsed[other_format]).fill_null(False)
            if parsed[other_format].is_not_null().sum() == is_match.sum() and differs.any():
                location, value = locate_value(to_array(differs))
                raise UserError(
                    f"{location}: {format_excerpt(value)} could have the day or the month first. "
                    f"Set data.time_format to {best_format} or {other_format}."
                )
        timestamps = timestamps.zip_with(~is_match, parsed[best_format])
        detected_formats.append(best_format)
    return timestamps, ", ".join(detected_formats)


def _check_parsed(parsed: pl.Series, locate_value: ValueLocator, expected: str) -> None:
    if not parsed.null_count():
        return
    location, value = locate_value(to_array(parsed.is_null()))
    if "#" in value[1:] or re.fullmatch(r"\d{4}-(\d\d|00-00|\d\d-00|[Xx?]{2}-[Xx?]{2})", value):
        problem = f"is a partial date. {INTERVAL_HINT}"
    elif INTERVAL_MARKER.search(value) or re.fullmatch(
        r"\d{4}\S* ?(/|–| - | to ) ?\d{4}\S*", value
    ):
        problem = f"marks an interval. {INTERVAL_HINT}"
    else:
        problem = f"is not {expected}. Correct it, or set data.time_format."
    raise UserError(f"{location}: {format_excerpt(value)} {problem}")
