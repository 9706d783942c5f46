"""Joins the stored answers to a merge."""

from pathlib import Path

from citasks.core.reports.listener import MergeListener, Summary, View
from citasks.core.reports.overview import Overview

# Every page has this element, even if empty, since a bisection fills it in after the merge.
ASIDE = '<aside id="bisections">{}</aside>'


class Answers(MergeListener):
    def describe(self, overview: Overview, summary: Summary) -> None:
        summary["bisections"] = []
        html = ASIDE.format("")
        folders = [folder for folder in overview.merge.found.cells if answers_file(folder).exists()]
        if folders:
            from citasks.parts.bisect import answers

            stored = answers.load(folders)
            summary["bisections"] = stored
            overview.sections += map(answers.as_section, stored)
            html = answers.as_html(stored)
        overview.views.append(View(html=html, style=Path(__file__).with_name("page.css")))


def answers_file(cell_folder: Path) -> Path:
    return cell_folder.with_name(f"bisection-{cell_folder.name}.json")
