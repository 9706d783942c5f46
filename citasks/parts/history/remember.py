"""Writes the history's file for a run that has ended."""

import json
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from datetime import datetime, timezone
from pathlib import Path
from typing import TYPE_CHECKING, Any

from citasks.core.base import console, files, masking
from citasks.core.base.errors import CitasksError
from citasks.core.base.results import CHECKS, SETUP, Case, CaseKind, CellResult, Outcome, SuiteResult
from citasks.core.config.model import Project
from citasks.core.environment.checkout import Checkout
from citasks.core.environment.saved_lock import file_name
from citasks.core.reports import store
from citasks.parts.history import run_file
from citasks.parts.history.comparison import HistoryComparison
from citasks.parts.history.history import History
from citasks.parts.history.new_skips import list_skips
from citasks.parts.history.part import NAME
from citasks.parts.history.run_file import Origin, Run, SuiteRun, has_failed, is_known, member_name

if TYPE_CHECKING:
    from citasks.core.recording import Recording

NO_RESULT = (CaseKind.NOT_RUN, CaseKind.EXCUSED, CaseKind.PENDING)
LEFT = ".for-history.json"  # ends the name of a member that waits in its suite's folder


def remember_recording(project: Project, result: CellResult, recording: "Recording") -> None:
    """Remember a run that has just ended here, and note in its record which packages have changed."""
    changed = remember(
        project, recording.folder, result, recording.checkout, was_interrupted=recording.was_interrupted
    )
    recording.update(extra={**result.extra, NAME: {"changed": changed}})


def remember(
    project: Project, folder: Path, result: CellResult, checkout: Checkout, *, was_interrupted: bool
) -> dict[str, tuple[str, str]]:
    """Put the run into its report and the history. Returns what changed since its last green run."""
    comparison = HistoryComparison(History(project.root))
    try:
        with_workers = {name for name, suite in project.suites.items() if suite.has_workers}
        _write_run_file(comparison, folder, result, checkout, with_workers, was_interrupted)
        comparison.history.take([folder])
        for name, match in run_file.in_folder(folder).items():
            if match["run"] != files.digest(result.run):  # a partial run leaves the folder's other files
                (folder / name).unlink(missing_ok=True)
    except (CitasksError, OSError) as error:
        console.warn(f"this run is not remembered: {error}")
    changes = reversed(comparison.changes(result))
    return {name: pair for change in changes for name, pair in change.packages.items()}


def leave_for_history(suite_folder: Path, member: str, content: object) -> None:
    """Have the run's file keep something of a suite, which `Run.read` returns in later runs."""
    if content:
        files.write_text(suite_folder / f"{member}{LEFT}", json.dumps(content))


def _write_run_file(
    comparison: HistoryComparison,
    folder: Path,
    result: CellResult,
    checkout: Checkout,
    with_workers: set[str],
    was_interrupted: bool,
) -> None:
    now = datetime.now(timezone.utc).isoformat(timespec="microseconds")
    origin = Origin(now, result.run, checkout.commit, checkout.dirty)
    locks = {
        file.name: masking.as_variables(masking.without_credentials(file.read_text(encoding="utf-8")))
        for file in sorted(folder.glob("pylock*.toml"))
    }
    members, suites = dict(locks), {}
    has_failed_setup = any(suite.name == SETUP and not suite.ok for suite in result.suites)
    for suite in (suite for suite in result.suites if not suite.excuse):
        cases = store.read_suite(folder / suite.name, result, suite.name).cases
        is_narrowed = result.narrowed or result.request.editable or suite.narrowed
        is_whole = not (is_narrowed or was_interrupted or has_failed_setup)
        is_whole &= not any(case.kind in NO_RESULT for case in cases)
        # To an interrupt, each running test is an error.
        ran = [
            case
            for case in cases
            if _has_run(case) and not (was_interrupted and case.outcome is Outcome.ERROR)
        ]
        seen = [] if result.request.editable else [case for case in ran if not case.earlier]
        failed = sorted({case.title for case in seen if has_failed(case)})
        failing = comparison.failing(result, suite.name, result.run, failed)
        lock = file_name(suite.name) if file_name(suite.name) in locks else file_name("")
        pages = run_file.paged(case.title for case in seen)
        content = {
            **pages,
            run_file.SECONDS: {case.test_id: case.seconds for case in ran if case.test_id},
            run_file.SKIPS: list_skips(cases) if suite.skips else None,
            run_file.VERSIONS: _with_commits(_find_versions(result, locks, lock), result, suite.name),
            run_file.NEEDS: _list_gpu_peaks(ran) if suite.name in with_workers else None,
            **_take_left_members(folder / suite.name),
        }
        members |= {
            member_name(suite.name, member): json.dumps(value)
            for member, value in content.items()
            if value is not None
        }
        python = result.environment and result.environment.python
        suites[suite.name] = replace(
            _outline_suite(suite, seen),
            failed={test: failing[test].since or origin for test in failed},
            is_whole=is_whole and not any(case.earlier and has_failed(case) for case in ran),
            narrowed=is_narrowed,
            pages=tuple(page[0] for page in pages.values()),
            versions=files.digest(python, content[run_file.VERSIONS]),
            lock=lock,
        )
    path = folder / run_file.new_name(origin, result.name)
    run_file.write(Run(path, origin, result.name, result.shard, result.sources, suites), members)


def _outline_suite(suite: SuiteResult, seen: list[Case]) -> SuiteRun:
    return SuiteRun(
        {},
        known=tuple({case.title for case in seen if is_known(case)}),
        retried=tuple({case.title for case in seen if case.status == "flaky"}),
        passed=suite.counts.passed,
        collected=suite.collected,
        durations=suite.durations,
        idle=suite.idle,
        lacks_curve=bool(suite.lacks),
        in_one_shard=suite.in_one_shard,
        skips=suite.skips,
        max_skipped=suite.max_skipped,
    )


def _has_run(case: Case) -> bool:
    return case.kind not in NO_RESULT and (case.outcome is Outcome.PASSED or has_failed(case))


def _find_versions(result: CellResult, locks: Mapping[str, str], lock: str) -> dict[str, str] | None:
    """Return the versions that a suite ran on. The checks have theirs in a lock each."""
    if result.name == CHECKS:
        return {
            name: version for text in locks.values() for name, version in _read_locked_versions(text).items()
        }
    record = result.environment
    if record is None:
        return None
    if lock != file_name(""):
        return _read_locked_versions(locks[lock])
    from_git = {
        name: f"{record.packages.get(name, '')} at {commit[:12]}" for name, commit in record.commits.items()
    }
    return {**record.packages, **from_git}


def _with_commits(versions: dict[str, str] | None, result: CellResult, suite: str) -> dict[str, str] | None:
    """Add the commits of the suite's models and repositories, which the part `data` has recorded."""
    if versions is None:
        return None
    commits = result.extra.get("data", {}).get("commits", {}).get(suite, {})
    return versions | {f"data.{name}": commit[:12] for name, commit in commits.items()}


def _read_locked_versions(text: str) -> dict[str, str]:
    def version(package: Mapping[str, Any]) -> str:
        commit = package.get("vcs", {}).get("commit-id", "")
        return f"{package.get('version', '')} at {commit[:12]}" if commit else package.get("version", "")

    with suppress(ValueError, KeyError):
        return {package["name"]: version(package) for package in files.parse_toml(text)["packages"]}
    return {}


def _list_gpu_peaks(cases: Iterable[Case]) -> dict[str, object]:
    return {
        "gpu_mib": {case.test_id: case.gpu_mib for case in cases if case.test_id and not has_failed(case)}
    }


def _take_left_members(suite_folder: Path) -> dict[str, object]:
    members = {}
    for file in list(suite_folder.glob(f"*{LEFT}")):
        with suppress(OSError, ValueError):
            members[file.name.removesuffix(LEFT)] = json.loads(file.read_bytes())
            file.unlink()
    return members
