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
from citasks.core.reports.listener import MergeListener, Summary, View
from citasks.core.reports.overview import Overview
from citasks.core.reports.sections import Entry, Section
from citasks.core.reports.store import SUMMARY
from citasks.parts.page.part import PAGE

FORMAT = 1

Answer = Mapping[str, Any]


class Answers(MergeListener):
    def describe(self, overview: Overview, summary: Summary) -> None:
        answers = summary["bisections"] = load(overview.merge.found.cells)
        overview.sections += map(as_section, answers)
        overview.views.append(View(html=as_html(answers)))


def file_of(cell_folder: Path) -> Path:
    return cell_folder.with_name(f"bisection-{cell_folder.name}.json")


def load(cell_folders: Iterable[Path]) -> list[Answer]:
    """Read the answers that belong to the runs in these folders. That of an earlier run no longer counts."""
    answers = []
    for folder in cell_folders:
        with suppress(CitasksError, LookupError, TypeError):
            stored = files.read_json(file_of(folder), FORMAT)["answers"]
            started = store.load_cell(folder).started
            answers += [each for each in stored if each["started"] == started and as_section(each)]
    return answers


def publish(reports: Path, cell_folder: Path, answer: Answer) -> None:
    """Store the answer, and put it into the merged files.

    They are not merged anew, since only their own merge knew what to expect of the run.
    """
    others = [
        each
        for each in load([cell_folder])
        if (each["suite"], each["test"]) != (answer["suite"], answer["test"])
    ]
    files.write_json(file_of(cell_folder), FORMAT, {"answers": [*others, answer]})
    with store.lock(reports), suppress(CitasksError, OSError):  # a job's own folder may have none
        answers, summary = load(store.cell_folders(reports)), files.read_json(reports / SUMMARY, FORMAT)
        files.write_json(reports / SUMMARY, FORMAT, {**summary, "bisections": answers})
        page = (reports / PAGE).read_text(encoding="utf-8")
        page = re.sub(r'(?s)<aside id="bisections">.*?</aside>', lambda _: as_html(answers), page, count=1)
        files.write_text(reports / PAGE, page)


def as_section(answer: Answer) -> Section:
    entries = []
    for finding in answer["findings"]:
        entries += [Entry(text) for text in (finding["text"], finding["advice"]) if text]
        entries += [Entry("", code=finding["paste"])] if finding["paste"] else []
    trials, runs, seconds = answer["trials"], answer["runs"], answer["seconds"]
    effort = f"{trials} trial{'s' * (trials != 1)}, {runs} run{'s' * (runs != 1)} and {seconds:.0f} s"
    return Section(
        [*entries, Entry(f"That took {effort}.")], f"What broke {answer['test']} in {answer['cell']}"
    )


def as_html(answers: Sequence[Answer]) -> str:
    """Write plain markup, which also shows where scripts are off."""
    parts = []
    for section in map(as_section, answers):
        parts.append(f"<h2>{escape(section.heading)}</h2>")
        for entry in section.entries:
            parts += [f"<p>{escape(line)}</p>" for line in entry.text.splitlines() if line]
            parts += [f"<pre>{escape(entry.code)}</pre>"] if entry.code else []
    return f'<aside id="bisections">{"".join(parts)}</aside>'
