"""Holds what people are told of a run, worded once, and prints it to the log or as Markdown."""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from citasks.core.base import console
from citasks.core.reports.text import LONGEST_LINE, tidy


@dataclass(frozen=True)
class Entry:
    text: str
    details: Sequence[str] = ()
    code: str = ""  # to be copied as it is
    code_label: str = ""  # stands before the code in the log, which has no fences


@dataclass(frozen=True)
class Section:
    entries: Sequence[Entry] = ()
    heading: str = ""
    ok: bool | None = None  # the verdict that the heading gives, if any
    table: Sequence[Sequence[object]] = ()  # its first row names the columns
    alert: Callable[[str], None] | None = None  # `console.warn` or `console.error`, to print each entry by


def shortened(entries: Sequence[Entry], most: int, what: str, total: int = 0) -> list[Entry]:
    """Keep the first entries, and count the others. `total` is for entries that are not all at hand."""
    shown = list(entries[:most])
    rest = (total or len(entries)) - len(shown)
    return [*shown, Entry(f"{rest} more {what} are in the report.")] if rest > 0 else shown


def print_sections(sections: Iterable[Section], say: Callable[[str], None] = console.say) -> None:
    for section in sections:
        if section.heading:
            say(f"\n{section.heading}")
        if section.table[1:]:
            console.table(list(map(str, section.table[0])), section.table[1:])
        is_spaced = any(entry.details or entry.code for entry in section.entries)
        for position, entry in enumerate(section.entries):
            if is_spaced or position == 0:
                say("")
            lines = [entry.text, *entry.details, entry.code and entry.code_label + entry.code]
            (section.alert or say)("\n  ".join(filter(None, lines)))


def as_markdown(sections: Iterable[Section]) -> str:
    blocks = []
    for section in sections:
        if section.heading:
            mark = {True: "✅ ", False: "❌ ", None: ""}[section.ok]
            blocks.append(f"### {mark}{_escape_text(section.heading)}")
        if section.table[1:]:
            header, *rows = ([_escape_text(str(value)) for value in row] for row in section.table)
            rule = ["---"] * len(header)
            blocks.append("\n".join(f"| {' | '.join(row)} |" for row in [header, rule, *rows]))
        for entry in section.entries:
            details = _escape_text("; ".join(filter(None, entry.details)))
            blocks += (
                [f"**{_escape_text(entry.text)}**"] if details else map(_escape_text, entry.text.splitlines())
            )
            blocks += [details, _fence_code(entry.code)]
    return "\n\n".join(filter(None, blocks)) + "\n\n"


def _fence_code(code: str) -> str:
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", code))])
    return f"{fence}\n{tidy(code, 10_000)}\n{fence}" if code else ""


def _escape_text(text: str) -> str:
    """Escape text by character references, which unlike backslashes mean the same in every dialect."""
    line = " ".join(tidy(text, LONGEST_LINE).split())
    return re.sub(r"[\\`*_\[\]<>&|~$#@!]|:(?=//)", lambda match: f"&#{ord(match[0])};", line)
