"""Stores a bisection's answer beside its cell's folder, and shows it in the report."""

import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from html import escape
from pathlib import Path
from typing import Any

from citasks.core.base import files
from citasks.core.base.errors import CitasksError
from citasks.core.reports import store
from citasks.core.reports.sections import Entry, Section
from citasks.core.reports.store import SUMMARY
from citasks.core.reports.text import counted
from citasks.parts.bisect.merging import ASIDE, answers_file
from citasks.parts.page.part import PAGE

FORMAT = 1

Answer = Mapping[str, Any]


def load(cell_folders: Iterable[Path]) -> list[Answer]:
    """Read the answers that belong to the runs in these folders. That of an earlier run no longer counts."""
    answers = []
    for folder in cell_folders:
        with suppress(CitasksError, LookupError, TypeError):
            stored = files.read_json(answers_file(folder), FORMAT)["answers"]
            started = store.load_cell(folder).started
            answers += [answer for answer in stored if answer["started"] == started and as_section(answer)]
    return answers


def publish(reports: Path, cell_folder: Path, answer: Answer) -> None:
    """Store the answer, and put it into the merged files.

    They are not merged anew, since only their own merge knew what to expect of the run.
    """
    others = [
        other
        for other in load([cell_folder])
        if (other["suite"], other["test"]) != (answer["suite"], answer["test"])
    ]
    files.write_json(answers_file(cell_folder), FORMAT, {"answers": [*others, answer]})
    with store.lock(reports), suppress(CitasksError, OSError):  # a job's own folder may have none
        answers, summary = load(store.cell_folders(reports)), files.read_json(reports / SUMMARY, FORMAT)
        files.write_json(reports / SUMMARY, FORMAT, {**summary, "bisections": answers})
        page = (reports / PAGE).read_text(encoding="utf-8")
        page = re.sub(ASIDE.format(".*?"), lambda _: as_html(answers), page, count=1, flags=re.DOTALL)
        files.write_text(reports / PAGE, page)


def as_section(answer: Answer) -> Section:
    entries = []
    for finding in answer["findings"]:
        entries += [Entry(text) for text in (finding["text"], finding["advice"]) if text]
        if finding["paste"]:
            entries.append(Entry("", code=finding["paste"]))
    trials, runs = counted(answer["trials"], "trial"), counted(answer["runs"], "run")
    effort = f"{trials}, {runs} and {answer['seconds']:.0f} s"
    return Section(
        [*entries, Entry(f"That took {effort}.")], f"What broke {answer['test']} in {answer['cell']}"
    )


def as_html(answers: Sequence[Answer]) -> str:
    """Write plain markup, which also shows where scripts are off."""
    elements = []
    for section in map(as_section, answers):
        elements.append(f"<h2>{escape(section.heading)}</h2>")
        for entry in section.entries:
            elements += [f"<p>{escape(line)}</p>" for line in entry.text.splitlines() if line]
            if entry.code:
                elements.append(f"<pre>{escape(entry.code)}</pre>")
    return ASIDE.format("".join(elements))
