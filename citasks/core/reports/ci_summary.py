"""Tells the CI provider of results: annotations, and job summaries in Markdown. Neither fails a run."""

import os
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from citasks.core.base import console, masking, process, providers
from citasks.core.base.errors import CitasksError
from citasks.core.base.results import CellResult
from citasks.core.reports import store
from citasks.core.reports.sections import Section, as_markdown

LARGEST_SUMMARY = 1 << 20  # GitHub's for a step, and Buildkite's for an annotation
AGENT_TIMEOUT = 3  # seconds; a cancelled job has about five


def annotate_ci(result: CellResult, sections: Sequence[Section], root: Path | None = None) -> None:
    """Tell the CI provider of one cell. `root` is the project, which may lie below the checkout's top."""
    _redact_secrets()
    label = f"{result.label} (advisory)" if result.advisory else result.label
    for case in result.failures[: providers.MOST_ANNOTATIONS]:
        title = f"{label}: {case.test_id or case.name}"
        message = "\n".join(filter(None, [case.message or case.outcome.value, case.rerun]))
        console.annotate(title, message, case.file and _in_checkout(case.file, root), case.line)
    name = store.folder_of(Path(), result).name
    post_summary(name, sections, ok=not result.fails_the_run)


def post_summary(name: str, sections: Sequence[Section], *, ok: bool) -> None:
    """Post a job summary, if the provider has a place for one. `name` must be safe in a path."""
    post = {"github": _append_to_step, "azure": _upload, "buildkite": _annotate}.get(providers.current().name)
    try:
        if post:
            post(name, as_markdown(sections), ok)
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
    target = os.environ.get("GITHUB_STEP_SUMMARY")
    if target:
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


def _in_checkout(file: str, root: Path | None) -> str:
    checkout = os.environ.get(providers.current().checkout_variable)
    with suppress(ValueError):
        if root and checkout:
            return str((root / file).resolve().relative_to(Path(checkout).resolve()))
    return file
