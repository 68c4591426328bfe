"""Upper bounds on the size of the input."""

from dataclasses import dataclass

from tkgdist.errors import UserError


@dataclass(frozen=True)
class Limit:
    """An inclusive upper bound, with the `unit` and the `hint` of its error message."""

    max_count: int
    unit: str
    hint: str

    def check(self, count: int, location: str) -> None:
        """Raise a UserError that starts with `location` if `count` exceeds the limit."""
        if count > self.max_count:
            raise UserError(
                f"{location}: at least {count:,} {self.unit}, "
                f"over the limit of {self.max_count:,}. {self.hint}"
            )


ROWS = Limit(100_000_000, "rows", "Use a shorter period or a sample.")
ENTITIES = Limit(20_000_000, "entities", "Leave out rare entities, or check data.columns.")
TIMESTAMPS = Limit(
    10_000_000,
    "timestamps",
    "Set a coarser data.time_unit (for Unix seconds, with data.time_format=unix).",
)
LINE_LENGTH = Limit(2**20, "characters in one line", "Give a table with one fact on each line.")
PREDICTIONS = Limit(50_000_000, "answers", "Lower --top, or ask in several parts.")
FILE_BYTES = Limit(
    8 * 2**30, "bytes when decompressed", "Split the file into a directory of parts."
)


def get_gzip_limit(compressed_bytes: int) -> Limit:
    """Return the limit on the decompressed size of a gzip file of `compressed_bytes`.

    Event data compresses about tenfold, so a much higher ratio indicates a decompression bomb.
    """
    max_bytes = max(2**28, 200 * compressed_bytes)
    if max_bytes >= FILE_BYTES.max_count:
        return FILE_BYTES
    unit = f"bytes decompressed from {compressed_bytes:,}"
    return Limit(max_bytes, unit, "If it really holds events, decompress it first.")
