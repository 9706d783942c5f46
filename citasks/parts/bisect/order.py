"""Finds the tests that make another one fail by running, or being imported, before it."""

from collections.abc import Sequence
from dataclasses import replace

from citasks.core.base import process
from citasks.core.selection import Selection
from citasks.parts.bisect.findings import Finding, known_failure, listed
from citasks.parts.bisect.search import Verdict, smallest_set
from citasks.parts.bisect.trials import Point, Trials

IMPORT = "the import of "


def earlier_tests(trials: Trials) -> list[str]:
    tests = [case.test_id for case in trials.failure.tests]
    return tests[: tests.index(trials.failure.case.test_id)]


def find_order(trials: Trials, alone: Point) -> Finding | None:
    """Reduce the suite to what the failure takes. Returns nothing if the whole does not bring it back."""
    failure = trials.failure
    own_file, earlier = failure.file_of(failure.case), earlier_tests(trials)
    later = [case.test_id for case in failure.tests[len(earlier) + 1 :]]
    # pytest imports all files before it runs any test.
    imports = [IMPORT + name for name in trials.list_files(alone) if name != own_file]

    def verdict_of(steps: Sequence[str], times: int = 1) -> Verdict:
        tests, files = _tests_and_imports(steps)
        counted = f"{len(tests)} tests and {len(files)} imports"
        label = f"{listed(list(steps)) if len(steps) < 3 else counted} before it"
        return trials.run(replace(alone, before=tests, imports=files), label, times).verdict

    # With xdist's workers, a later test may have run first.
    for steps in filter(None, ([*imports, *earlier], later and [*imports, *earlier, *later])):
        if verdict_of(steps) is Verdict.FAIL:
            needed = smallest_set(steps, verdict_of)
            return (
                _describe_order(trials, needed)
                if verdict_of(needed, trials.repeats) is Verdict.FAIL
                else None
            )
    return None


def _tests_and_imports(steps: Sequence[str]) -> tuple[tuple[str, ...], tuple[str, ...]]:
    tests = tuple(step for step in steps if not step.startswith(IMPORT))
    return tests, tuple(step.removeprefix(IMPORT) for step in steps if step.startswith(IMPORT))


def _describe_order(trials: Trials, steps: list[str]) -> Finding:
    cause = f"after {listed(steps)}"
    if len(steps) > 1:
        cause += ", only together"
    tests, imports = _tests_and_imports(steps)
    failure = trials.failure
    rerun = Selection().rerun(failure.cell, failure.suite_name)
    text = f"It passes alone, and fails {cause}. Undo what is left behind there."
    text += f"\nTo see it: {process.show([*rerun, *imports, *tests, failure.case.test_id])}"
    return Finding(
        "order", text, *known_failure(failure, f"fails {cause}"), {"tests": tests, "imports": imports}
    )
