"""Formats counts, tables and durations for a terminal."""

from collections.abc import Sequence

MAX_LISTED_NAMES = 3


def format_count(count: int, noun: str) -> str:
    """Returns text such as `1 step` or `1,200 steps`, for a noun with a regular plural."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def format_names(names: Sequence[str]) -> str:
    """Joins the first few of `names`, and counts the remainder."""
    remainder = len(names) - MAX_LISTED_NAMES
    return ", ".join(names[:MAX_LISTED_NAMES]) + (f" and {remainder} more" if remainder > 0 else "")


def format_columns(lines: Sequence[Sequence[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return "\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines)


def format_duration(seconds: float) -> str:
    if seconds < 60:
        return f"{seconds:.0f} s"
    if seconds < 3600:
        return f"{seconds / 60:.0f} min"
    return f"{seconds / 3600:,.1f} h"
