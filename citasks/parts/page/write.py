"""Puts the page together. Text from tests travels as JSON, and the script never reads it as markup."""

import base64
import hashlib
import json
import os
from collections.abc import Sequence
from html import escape
from itertools import chain, islice
from pathlib import Path
from string import Template
from typing import NamedTuple
from urllib.parse import quote

from citasks.core.base import files, host
from citasks.core.base.results import SETUP
from citasks.core.reports.listener import MergeListener, Summary, View
from citasks.core.reports.merge import MergedSuite
from citasks.core.reports.overview import Finding, Overview
from citasks.core.reports.skips import describe_skips
from citasks.core.reports.text import tidy, tidy_all
from citasks.parts.page.part import PAGE

HERE = Path(__file__).parent
SCRIPTS = (
    *("additions", "dom", "search", "view", "navigation", "results"),
    *("tests", "matrix", "evidence", "findings", "files", "machines"),
)
MOST_FILES = 20_000  # that are linked, shared evenly among the suites
MOST_PLAIN_FAILURES = 200
TITLES = {"passed": "Passed", "failed": "Failed", "pending": "Passing so far", "empty": "No tests found"}


class SuiteFolder(NamedTuple):
    source: str
    label: str  # the source with its shard
    suite: str
    path: Path


class Page(MergeListener):
    def __init__(self) -> None:
        self._folders: list[SuiteFolder] = []

    def add(self, suite: MergedSuite, findings: Sequence[Finding]) -> None:
        if suite.folder:
            self._folders.append(SuiteFolder(suite.source, suite.label, suite.name, suite.folder))

    def write(self, overview: Overview, summary: Summary) -> None:
        home = overview.merge.reports.resolve()
        suites = [_list_files(folder, home, MOST_FILES // len(self._folders)) for folder in self._folders]
        data = _describe_report(overview, summary, home) | {"files": suites}
        for view in overview.views:
            data |= view.data
        data = tidy_all(data) | {"listing": overview.listing.describe()}
        script = _join_scripts(overview.views)
        page = Template((HERE / "page.html").read_text(encoding="utf-8")).substitute(
            status=overview.status,
            title=_choose_title(overview),
            counts=overview.counts,
            style=_join_styles(overview.views),
            asides="".join(view.html for view in overview.views),
            plain=_describe_as_text(overview),
            data=json.dumps(data, separators=(",", ":")).replace("<", "\\u003c"),
            script=script,
            script_digest=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        )
        files.write_text(home / PAGE, page)


def _join_scripts(views: Sequence[View]) -> str:
    """Put the parts' scripts after those that they build on, and before the one that draws."""
    paths = [HERE / f"{name}.js" for name in SCRIPTS]
    paths += [view.script for view in views if view.script]
    paths.append(HERE / "main.js")
    return "\n".join(['"use strict";', *(path.read_text(encoding="utf-8") for path in paths)])


def _join_styles(views: Sequence[View]) -> str:
    paths = [HERE / "page.css", *(view.style for view in views if view.style)]
    return "\n".join(path.read_text(encoding="utf-8") for path in paths)


def _choose_title(overview: Overview) -> str:
    if overview.status == "pending" and not overview.ok:  # a run has only just begun, or was killed
        return "Not finished"
    if overview.status == "passed" and overview.merge.remarks:
        return "Passed in part"
    return TITLES[overview.status]


def _describe_report(overview: Overview, summary: Summary, home: Path) -> dict[str, object]:
    causes = overview.causes
    findings = [
        described
        | {"detail": finding.case.detail, "output": finding.case.output, "gpuMib": finding.case.gpu_mib}
        | {"log": finding.folder and finding.case.log and _make_link(finding.folder / finding.case.log, home)}
        for kind, found in overview.findings.items()
        for finding, described in zip(found, summary[kind], strict=True)
    ]
    return {
        "run": overview.latest_run,
        "counts": vars(overview.counts),
        "sources": summary["sources"],
        "suiteOrder": _order_suites(overview),
        "causes": [
            {
                "message": cause.message,
                "count": cause.count,
                "consequences": cause.consequences,
                "inCommon": shared,
            }
            for cause, shared in causes
        ],
        "findings": findings,
        "skipReasons": summary["skip_reasons"],
        "notes": overview.notes,
        "partial": summary["partial"],
    }


def _order_suites(overview: Overview) -> list[str]:
    """Name the suites and checks as the configuration orders them, which each cell's record also tells."""
    project = overview.merge.project
    configured = [*project.suites, *project.checks] if project else []
    recorded = {cell.request.required for cell in overview.cells.values()}
    fullest_first = sorted(recorded, key=lambda names: (-len(names), names))
    return list(dict.fromkeys(chain([SETUP], configured, *fullest_first)))


def _list_files(suite: SuiteFolder, home: Path, most: int) -> dict[str, object]:
    """List a suite's logs and artifacts. Beyond `most`, its folder stands for them."""
    folder = suite.path
    found = (path for pattern in ("*.log", "artifacts/**/*", "logs/*") for path in folder.glob(pattern))
    names = sorted(
        path.relative_to(folder).as_posix() for path in islice(filter(Path.is_file, found), most + 1)
    )
    links = [(name, _make_link(folder / name, home)) for name in names[:most]]
    if len(names) > most:
        links.append(("and more", _make_link(folder, home)))
    return {
        "source": suite.source,
        "label": suite.label,
        "suite": suite.suite,
        "links": links,
        "hasLock": any(folder.parent.glob("pylock*.toml")),
    }


def _make_link(path: Path, home: Path) -> str:
    return "./" + quote(os.fsencode(host.relative_path(path, home)))


def _describe_as_text(overview: Overview) -> str:
    """List the results as plain text, for Jenkins, which serves artifacts with scripts forbidden."""
    sources = [f"{source}: {overview.counts_of(source)}" for source in overview.sources()]
    failures = []
    for finding in overview.findings["failures"][:MOST_PLAIN_FAILURES]:
        case = finding.case
        failures.append(
            f"{finding.source}: {case.classname} {case.name}\n    {case.message}\n    {case.rerun}"
        )
    skips = [
        f"{count} skipped: {reason}" for count, reason in describe_skips(overview.skip_reasons).table[1:]
    ]
    return escape("\n".join(tidy(line.rstrip(), 10_000) for line in [*sources, *skips, "", *failures]))
