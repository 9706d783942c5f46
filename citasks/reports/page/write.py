"""Puts the page together. Text from tests travels as JSON, and the script never reads it as markup."""

import base64
import hashlib
import json
import os
from html import escape
from itertools import islice
from pathlib import Path
from string import Template
from urllib.parse import quote

from citasks import files
from citasks.reports import bisections
from citasks.reports.merge import MergedSuite
from citasks.reports.overview import Overview
from citasks.reports.plots import load_plots
from citasks.reports.summary import describe_findings, describe_flakes, describe_remarks, describe_sources
from citasks.reports.text import tidy, tidy_all

HERE = Path(__file__).parent
SCRIPTS = ("dom", "view", "tests", "matrix", "findings", "curves", "files", "machines", "main")
PROBE = "present.svg"  # if the page cannot load this, it was downloaded without its folder
MOST_FILES = 20_000  # that are linked, shared evenly among the suites
MOST_PLAIN_FAILURES = 200
TITLES = {"passed": "Passed", "failed": "Failed", "pending": "Passing so far", "empty": "No tests found"}


class Page:
    def __init__(self) -> None:
        self._plots: list[dict[str, object]] = []
        self._folders: list[tuple[str, str, Path]] = []  # of the cells' suites, after their source and name

    def add(self, part: MergedSuite) -> None:
        if part.folder:
            self._folders.append((part.source, part.name, part.folder))
            self._plots += [
                {**plot, "source": part.source, "suite": part.name} for plot in load_plots(part.folder)
            ]

    def write(self, file: Path, overview: Overview) -> None:
        home = file.parent.resolve()
        suites = [_files_of(*each, home, MOST_FILES // len(self._folders)) for each in self._folders]
        data = tidy_all(_describe(overview, home) | {"plots": self._plots, "files": suites, "probe": PROBE})
        data["listing"] = overview.listing.describe()
        files.write_text(home / PROBE, '<svg xmlns="http://www.w3.org/2000/svg" width="1" height="1"/>')
        script = '"use strict";\n' + "\n".join(_asset(f"{name}.js") for name in SCRIPTS)
        page = Template(_asset("page.html")).substitute(
            status=overview.status,
            title=_title(overview),
            counts=overview.counts,
            style=_asset("page.css"),
            bisections=bisections.as_html(overview.bisections),
            plain=_without_script(overview),
            data=json.dumps(data, separators=(",", ":")).replace("<", "\\u003c"),
            script=script,
            script_digest=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        )
        files.write_text(file, page)


def _title(overview: Overview) -> str:
    if overview.status == "pending" and not overview.ok:  # a run has only just begun, or was killed
        return "Not finished"
    return "Passed in part" if overview.status == "passed" and overview.remarks else TITLES[overview.status]


def _describe(overview: Overview, home: Path) -> dict[str, object]:
    causes = overview.causes
    findings = [
        described
        | {"detail": finding.case.detail, "output": finding.case.output, "gpuMib": finding.case.gpu_mib}
        | {"log": finding.folder and finding.case.log and _link(finding.folder / finding.case.log, home)}
        for kind, found in overview.findings.items()
        for finding, described in zip(found, describe_findings(overview, kind), strict=True)
    ]
    return {
        "run": overview.latest_run,
        "counts": vars(overview.counts),
        "sources": describe_sources(overview),
        "causes": [
            {
                "message": each.message,
                "count": each.count,
                "consequences": each.consequences,
                "inCommon": shared,
            }
            for each, shared in causes
        ],
        "findings": findings,
        "coverage": overview.coverage and {**overview.coverage.to_json(), "text": str(overview.coverage)},
        "notes": overview.notes(),
        "partial": describe_remarks(overview),
        "flakeRates": describe_flakes(overview),
    }


def _files_of(source: str, suite: str, folder: Path, home: Path, most: int) -> dict[str, object]:
    """List a suite's logs and artifacts. Beyond `most`, its folder stands for them."""
    found = (path for pattern in ("*.log", "artifacts/**/*", "logs/*") for path in folder.glob(pattern))
    names = sorted(str(path.relative_to(folder)) for path in islice(filter(Path.is_file, found), most + 1))
    links = [(name, _link(folder / name, home)) for name in names[:most]]
    links += [("and more", _link(folder, home))] if len(names) > most else []
    return {
        "source": source,
        "suite": suite,
        "links": links,
        "hasLock": any(folder.parent.glob("pylock*.toml")),
    }


def _link(path: Path, home: Path) -> str:
    return "./" + quote(os.fsencode(os.path.relpath(path, home)))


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
