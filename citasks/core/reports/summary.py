"""Writes summary.json, the report for scripts."""

from pathlib import Path

from citasks.core.base import files
from citasks.core.base.results import USUAL_AXES, CellResult, Counts
from citasks.core.reports.listener import Summary
from citasks.core.reports.overview import Finding, Overview
from citasks.core.reports.skips import keep_commonest
from citasks.core.reports.text import tidy_all

FORMAT = 1


def summarize(overview: Overview) -> Summary:
    causes = [
        {
            "message": cause.message,
            "count": cause.count,
            "in_common": shared,
            "sources": cause.sources,
            "consequences": cause.consequences,
        }
        for cause, shared in overview.causes
    ]
    return {
        "ok": overview.status == "passed",
        "status": overview.status,
        "run": overview.latest_run,
        "counts": _describe_counts(overview.counts),
        "sources": _describe_sources(overview),
        "causes": causes,
        "skip_reasons": [
            {"reason": reason, "count": count}
            for reason, count in keep_commonest(overview.skip_reasons).items()
        ],
        "partial": _describe_remarks(overview),
        "notes": overview.notes,
        **{kind: _describe_findings(overview, kind) for kind in overview.findings},
    }


def write_summary(file: Path, summary: Summary) -> None:
    files.write_json(file, FORMAT, tidy_all(summary))


def _describe_sources(overview: Overview) -> list[dict[str, object]]:
    return [
        {
            "name": source,
            "counts": _describe_counts(overview.counts_of(source)),
            "suites": [
                {
                    "name": name,
                    "counts": _describe_counts(totals.counts),
                    "seconds": round(totals.seconds, 3),
                    "pending": totals.pending,
                    "earlier": totals.earlier,
                }
                for name, totals in overview.totals.get(source, {}).items()
            ],
            "records": [_describe_record(cell) for cell in records],
        }
        for source, records in overview.sources().items()
    ]


def _describe_remarks(overview: Overview) -> list[dict[str, str]]:
    return [{"source": gap.cell, "message": gap.message} for gap in overview.merge.remarks]


def _describe_findings(overview: Overview, kind: str) -> list[dict[str, object]]:
    numbers = {id(cause): number for number, (cause, _) in enumerate(overview.causes)}
    return [
        _describe_finding(finding)
        | {"cause": numbers.get(id(finding.cause)), "is_consequence": finding.is_consequence}
        for finding in overview.findings[kind]
    ]


def _describe_finding(finding: Finding) -> dict[str, object]:
    case = finding.case
    return {
        "kind": finding.kind,
        "source": finding.source,
        "suite": finding.suite,
        **{key: getattr(case, key) for key in ("classname", "name", "message")},
        "attempts": len(case.attempts),
        **{key: getattr(case, key) for key in ("test_id", "rerun", "file", "line", "earlier")},
        **finding.extra,
    }


def _describe_counts(counts: Counts) -> dict[str, int]:
    return {"total": counts.total, **vars(counts)}


def _describe_record(cell: CellResult) -> dict[str, object]:
    keys = ("id", "run", "started", "finished", "shard", "sources")
    return {
        **{key: getattr(cell, key) for key in keys},
        **{axis: cell.axes[axis] for axis in USUAL_AXES},
        "axes": cell.axes,
        "partial": cell.is_partial,
        "editable": cell.request.editable,
        "ranks": {suite.name: suite.ranks for suite in cell.suites if suite.ranks},
        "steps": [vars(step) for step in cell.steps],
        "environment": cell.environment and vars(cell.environment),
    }
