"""Puts the page together. Text from tests travels as JSON, and the script never reads it as markup."""

import base64
import hashlib
import json
import os
from html import escape
from pathlib import Path
from string import Template
from urllib.parse import quote

from citasks import files
from citasks.reports.merge import MergedSuite
from citasks.reports.overview import Finding, Overview
from citasks.reports.plots import load_plots
from citasks.reports.summary import describe_finding, describe_sources
from citasks.reports.text import tidy, tidy_all

HERE = Path(__file__).parent
SCRIPTS = ("dom.js", "matrix.js", "findings.js", "curves.js", "tests.js", "machines.js", "main.js")
MOST_PLAIN_FAILURES = 200
TITLES = {"passed": "Passed", "failed": "Failed", "pending": "Passing so far", "empty": "No tests found"}

MOST_TESTS = 100_000  # with distinct names
MOST_RESULTS = 1_000_000
STATUSES = ("passed", "skipped", "flaky", "failed", "error")  # the worst last

_CODES = {status: code for code, status in enumerate(STATUSES)}


class Page:
    def __init__(self) -> None:
        self._listing = Listing()
        self._plots: list[dict[str, object]] = []

    def add(self, part: MergedSuite) -> None:
        self._listing.add(part)
        if part.folder:
            self._plots += [
                {**plot, "source": part.source, "suite": part.name} for plot in load_plots(part.folder)
            ]

    def write(self, file: Path, overview: Overview) -> None:
        data = tidy_all(_describe(overview, file.parent) | {"plots": self._plots})
        data["listing"] = self._listing.describe()
        script = '"use strict";\n' + "\n".join(map(_asset, SCRIPTS))
        page = Template(_asset("page.html")).substitute(
            status=overview.status,
            title=TITLES[overview.status],
            counts=overview.counts,
            style=_asset("page.css"),
            plain=_without_script(overview),
            data=json.dumps(data, separators=(",", ":")).replace("<", "\\u003c"),
            script=script,
            script_digest=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        )
        files.write_text(file, page)


def _describe(overview: Overview, home: Path) -> dict[str, object]:
    causes = list(overview.causes())
    numbers = {id(cause): number for number, (cause, _) in enumerate(causes)}
    findings = [
        describe_finding(finding)
        | {"detail": finding.case.detail, "output": finding.case.output, "log": _log_link(finding, home)}
        | {"cause": numbers.get(id(finding.cause))}
        for found in overview.findings.values()
        for finding in found
    ]
    return {
        "run": overview.latest_run,
        "counts": vars(overview.counts),
        "sources": describe_sources(overview),
        "causes": [{"message": c.message, "count": c.count, "inCommon": shared} for c, shared in causes],
        "findings": findings,
        "slowest": overview.slowest,
    }


def _log_link(finding: Finding, home: Path) -> str:
    if not (finding.folder and finding.case.log):
        return ""
    return "./" + quote(os.fsencode(os.path.relpath(finding.folder / finding.case.log, home.resolve())))


def _without_script(overview: Overview) -> str:
    """List the results as plain text, for Jenkins, which serves artifacts with scripts forbidden."""
    sources = [f"{source}: {overview.counts_of(source)}" for source in overview.sources()]
    failures = [
        f"{each.source}: {case.classname} {case.name}\n    {case.message}\n    {case.rerun}"
        for each in overview.findings["failures"][:MOST_PLAIN_FAILURES]
        for case in [each.case]
    ]
    return escape("\n".join(tidy(line.rstrip(), 10_000) for line in [*sources, "", *failures]))


def _asset(name: str) -> str:
    return (HERE / name).read_text(encoding="utf-8")


class Listing:
    """Every test's result in the compact form that the page searches. A name is stored once for all cells."""

    def __init__(self) -> None:
        self._tests: dict[tuple[str, str], int] = {}
        self._reasons = {"": 0}
        self._suites: list[dict[str, object]] = []
        self._results = 0
        self._left_out = 0

    def add(self, part: MergedSuite) -> None:
        tests = self._tests
        results = []
        for case in part.suite.cases:
            key = (case.classname, case.name)
            if self._results >= MOST_RESULTS or (len(tests) >= MOST_TESTS and key not in tests):
                self._left_out += 1
                continue
            status = case.status
            reason = self._reason(case.message) if status == "skipped" else 0
            test = tests.setdefault(key, len(tests))
            results.append(f"{test},{_CODES[status]},{case.seconds * 1000:.0f},{reason}")
            self._results += 1
        if results:
            self._suites.append(
                {"source": tidy(part.source), "suite": tidy(part.name), "results": ";".join(results)}
            )

    def describe(self) -> dict[str, object]:
        classes: dict[str, int] = {}
        tests = [(classes.setdefault(group, len(classes)), tidy(name)) for group, name in self._tests]
        return {
            "statuses": STATUSES,
            "classes": list(map(tidy, classes)),
            "tests": tests,
            "reasons": list(self._reasons),
            "suites": self._suites,
            "leftOut": self._left_out,
        }

    def _reason(self, message: str) -> int:
        if len(self._reasons) >= MOST_TESTS:
            return 0
        return self._reasons.setdefault(tidy(message, 200), len(self._reasons))
