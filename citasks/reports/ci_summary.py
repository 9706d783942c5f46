"""Tells the CI provider of results: annotations, and job summaries in Markdown. Neither fails a run."""

import os
import re
import tempfile
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

from citasks import console, masking, process, providers
from citasks.errors import CitasksError
from citasks.reports import bisections, store
from citasks.reports.overview import Overview
from citasks.reports.past import Past
from citasks.reports.text import LONGEST_LINE, tidy
from citasks.reports.tolerated import cell_notes, known_failure_notes
from citasks.results import CellResult, Counts

LARGEST_SUMMARY = 1 << 20  # GitHub's for a step, and Buildkite's for an annotation
AGENT_TIMEOUT = 3  # seconds; a cancelled job has about five

MOST_FAILURES = 10
MOST_ROWS = 256


def annotate_ci(result: CellResult, root: Path | None = None, past: Past | None = None) -> None:
    """Tell the CI provider of one cell. `root` is the project, which may lie below the checkout's top."""
    _redact_secrets()
    failures = result.failures
    for case in failures[: providers.MOST_ANNOTATIONS]:
        title = f"{result.label}{' (advisory)' * result.advisory}: {case.test_id or case.name}"
        message = "\n".join(filter(None, [case.message or case.outcome.value, case.rerun]))
        console.annotate(title, message, case.file and _in_checkout(case.file, root), case.line)
    name = store.folder_of(Path(), result).name
    post_summary(name, lambda: cell_summary(result, past), ok=not result.fails_the_run)


def post_summary(name: str, markdown: Callable[[], str], *, ok: bool) -> None:
    """Post a job summary, if the provider has a place for one. `name` must be safe in a path."""
    post = {"github": _append_to_step, "azure": _upload, "buildkite": _annotate}.get(providers.current().name)
    try:
        if post:
            post(name, markdown(), ok)
    except (CitasksError, OSError) as error:
        console.warn(f"the job summary was not posted: {error}")


def _redact_secrets() -> None:
    """Have Buildkite mask our secrets in what later steps print. Other providers take a log command."""
    if providers.current().name == "buildkite":
        try:
            for secret in masking.secrets():
                process.run(["buildkite-agent", "redactor", "add"], stdin=secret, timeout=AGENT_TIMEOUT)
        except CitasksError as error:
            console.warn(f"Buildkite will not mask secrets in later steps: {error}")


def _append_to_step(name: str, markdown: str, ok: bool) -> None:
    if target := os.environ.get("GITHUB_STEP_SUMMARY"):
        with Path(target).open("ab") as file:
            if file.tell() + len(markdown.encode()) > LARGEST_SUMMARY:
                raise CitasksError("this step's summary would pass GitHub's limit of 1 MiB.")
            file.write(markdown.encode())


def _upload(name: str, markdown: str, ok: bool) -> None:
    # The agent reads the file later, and empties its own folder after the job. The name becomes the title.
    file = Path(tempfile.mkdtemp(dir=os.environ.get("AGENT_TEMPDIRECTORY"))) / f"{name}.md"
    file.write_text(markdown, encoding="utf-8")
    console.emit(providers.Azure().command("task.uploadsummary", str(file)))


def _annotate(name: str, markdown: str, ok: bool) -> None:
    options = ["--style", "success" if ok else "error", "--context", f"citasks-{name}"[:100]]
    body = markdown.encode()[:LARGEST_SUMMARY].decode(errors="ignore")
    process.run(["buildkite-agent", "annotate", *options], stdin=body, timeout=AGENT_TIMEOUT)


def cell_summary(result: CellResult, past: Past | None = None) -> str:
    blocks = [
        _heading(result.ok, f"{result.label} (partial)" if result.is_partial else result.label),
        _table("Suite", [(s.name, s.counts) for s in result.suites]),
    ]
    blocks += map(_text, [*cell_notes(result), *known_failure_notes([result])][:MOST_ROWS])
    failures = [(suite.name, case) for suite in result.suites for case in suite.failures]
    for suite, case in failures[:MOST_FAILURES]:
        blocks.append(f"**{_text(case.test_id or case.name)}**: {_text(case.message)}")
        blocks += [_text(past.note(result, suite, case)) if past else "", _command(case.rerun)]
    total = sum(suite.counts.failed + suite.counts.errors for suite in result.suites)
    blocks.append(_rest(total - MOST_FAILURES, "failures"))
    if past:
        blocks += _lines(list(map(str, past.changes(result))), "comparisons of packages")
        blocks += _lines(
            [f"{test} is {flake}" for test, flake in past.flakes_shown_by(result)], "flaky tests"
        )
    return _joined(blocks)


def report_summary(overview: Overview) -> str:
    rows = [(source, overview.counts_of(source)) for source in overview.sources()]
    blocks = [_heading(overview.ok, str(overview.counts)), _table("Cell or file", rows)]
    blocks += [_text(remark.message) for remark in overview.remarks[:MOST_FAILURES]]
    blocks += map(_text, overview.notes()[:MOST_ROWS])
    causes = overview.causes
    for cause, shared in causes[:MOST_FAILURES]:
        first = overview.first_failure(cause)
        facts = ", ".join(filter(None, [f"{cause.count} failed", shared]))
        example = _text(first.case.test_id or first.case.name)
        blocks += [f"**{_text(cause.message)}** ({_text(facts)}): {example}"]
        blocks += [_text("; ".join(overview.ages(cause))), _command(first.case.rerun)]
    blocks.append(_rest(len(causes) - MOST_FAILURES, "causes"))
    blocks.append(bisection_summary(overview.bisections[:MOST_FAILURES]).strip())
    blocks += _lines(overview.change_lines(), "comparisons of packages")
    return _joined([*blocks, *_lines(overview.flake_lines(), "flaky tests")])


def bisection_summary(answers: Sequence[bisections.Answer]) -> str:
    blocks = []
    for answer in answers:
        blocks.append(f"### What broke {_text(bisections.title(answer))}")
        for each in answer["findings"]:
            blocks += [*map(_text, each["text"].splitlines()), _text(each["advice"]), _command(each["paste"])]
    return _joined(blocks)


def _lines(lines: Sequence[str], what: str) -> list[str]:
    shown = (_text(line.replace(" -> ", " → "), LONGEST_LINE) for line in lines[:MOST_FAILURES])
    return [*shown, _rest(len(lines) - MOST_FAILURES, what, "summary.json")]


def paragraph(text: str) -> str:
    return _joined([_text(text)])


def _in_checkout(file: str, root: Path | None) -> str:
    checkout = os.environ.get(providers.current().checkout_variable)
    with suppress(ValueError):
        if root and checkout:
            return str((root / file).resolve().relative_to(Path(checkout).resolve()))
    return file


def _heading(ok: bool, title: str) -> str:
    return f"### {'✅' if ok else '❌'} {_text(title)}"


def _table(subject: str, rows: Sequence[tuple[str, Counts]]) -> str:
    shown = sorted(rows, key=lambda row: row[1].ok)[:MOST_ROWS]
    lines = [f"| {'✅' if counts.ok else '❌'} | {_text(name)} | {counts} |" for name, counts in shown]
    table = "\n".join([f"| | {subject} | Result |", "|---|---|---|", *lines])
    return _joined([table, _rest(len(rows) - MOST_ROWS, "rows")]).strip() if rows else ""


def _rest(count: int, what: str, where: str = "index.html") -> str:
    return f"{count} more {what} are in {where}." if count > 0 else ""


def _command(command: str) -> str:
    """Put a command into a code fence, so that it can be copied as it is."""
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", command))])
    return f"{fence}\n{tidy(command, 10_000)}\n{fence}" if command else ""


def _text(text: str, limit: int = 500) -> str:
    """Escape text by character references, which unlike backslashes mean the same in every dialect."""
    line = " ".join(tidy(text, limit).split())
    return re.sub(r"[\\`*_\[\]<>&|~$#@!]|:(?=//)", lambda match: f"&#{ord(match[0])};", line)


def _joined(blocks: Sequence[str]) -> str:
    return "\n\n".join(filter(None, blocks)) + "\n\n"
