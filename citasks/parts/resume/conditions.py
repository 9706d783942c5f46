"""Sums up what a suite's results rest on, and so decides what a job takes over from an earlier run."""

import json
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path

from citasks.core.base import files
from citasks.core.base.errors import CitasksError
from citasks.core.base.results import CellResult
from citasks.core.config.model import Cell
from citasks.core.config.suites import Suite
from citasks.core.environment import sources
from citasks.core.environment.prepare import Environment
from citasks.core.recording import Recording
from citasks.core.reports import store
from citasks.core.runner.job import SuiteJob
from citasks.parts.resume.resuming import RESUMED, ResumeKey, Resumption


def attach(job: SuiteJob, cell: Cell, environment: Environment, recording: Recording) -> None:
    """Every suite saves its key, as any run may have to be resumed."""
    planned = [suite for suite in cell.suites if suite.name in recording.result.request.planned]
    must_run = _reason_to_run(job.suite, planned, recording.folder)
    Resumption(job, _make_key(job, cell, environment, recording.result), must_run).attach()


def _make_key(job: SuiteJob, cell: Cell, environment: Environment, result: CellResult) -> ResumeKey:
    """Digest each fact in a way that is the same on another machine."""
    record, made = environment.record, environment.made
    configured = next(suite for suite in cell.suites if suite.name == job.suite.configured_name)
    tables = [asdict(configured), asdict(cell.settings), asdict(cell.footprint)]
    configuration = json.dumps(tables, sort_keys=True, default=str, ensure_ascii=False)
    local = made.local if made else ()
    outside = [folder for folder, _ in local if not folder.is_relative_to(cell.root)]
    facts = {
        "sources": [result.sources, *(sources.fingerprint(folder, cell) for folder in outside)],
        "lock": [record.python, record.packages, record.commits, made and made.lock.digest],
        "wheel": [wheel.fingerprint for _, wheel in local if wheel],
        "configuration": configuration.replace(str(cell.root), "{project}"),
        "arguments": [job.share.arguments, job.variables.get("PYTEST_ADDOPTS", "")],
        "durations": job.split_by if job.is_split else {},
        **job.additions.inputs,
    }
    return ResumeKey(result.run, {name: files.digest(fact) for name, fact in facts.items()})


def _reason_to_run(suite: Suite, others: Sequence[Suite], cell_folder: Path) -> str:
    """Say why a suite must run although it has passed, as a command must whose files another may need."""
    if suite.footprint.volatile:
        return suite.footprint.volatile
    if not suite.programs:
        return ""
    for other in others:
        if suite.name not in other.needs:
            continue
        earlier, is_done = cell_folder / RESUMED / other.name, False
        with suppress(CitasksError, LookupError, TypeError):
            totals = store.read_totals(earlier / store.TOTALS)
            is_done = bool(ResumeKey.load(earlier).is_complete and totals and totals.ok)
        may_differ = other.footprint.has_outside_files or other.has_own_environment
        if not is_done or may_differ or _reason_to_run(other, others, cell_folder):
            return f"the suite {other.name} needs it"
    return ""
