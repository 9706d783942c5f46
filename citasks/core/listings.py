"""Has pytest list what it is asked for, such as its tests or fixtures, and leaves the reports alone."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from citasks.core.base import console
from citasks.core.base.temporary import temporary_folder
from citasks.core.cell_run import CellRun
from citasks.core.config.suites import ONE, Suite
from citasks.core.jobs import open_job
from citasks.core.runner.arguments import Share
from citasks.core.runner.job import SuiteJob
from citasks.core.runner.pytest_process import NO_TESTS_COLLECTED, collect, find_hidden_tests, start_pytest
from citasks.core.runner.scratch import open_scratch, remove_scratch


def show_listings(run: CellRun) -> bool:
    """Print each suite's listing, and say whether pytest could."""
    run.prepare_parts()
    codes = []
    for suite in (suite for suite in run.suites if suite.pytest is not None):
        console.say(f"==> {suite.name}")
        with _listing_job(run, suite, run.shares[suite.name]) as job:
            codes.append(_print_listing(job))
    return all(code in (0, NO_TESTS_COLLECTED) for code in codes)


def list_files(run: CellRun, suite: Suite, share: Share) -> list[str]:
    """List the files in which pytest finds the suite's tests, from its `cwd` and in its order."""
    with _listing_job(run, suite, share) as job:
        collection, _ = collect(job, find_hidden_tests(job))
    targets = collection.targets.values() if collection else ()
    return list(dict.fromkeys(target.partition("::")[0] for target in targets))


def _print_listing(job: SuiteJob) -> int:
    with start_pytest(job, "run", extra_test_ids=find_hidden_tests(job)) as pytest:
        while not pytest.supervised.ending:
            pytest.supervised.wait()
            pytest.supervised.show_output()
        return pytest.supervised.ending.code


@contextmanager
def _listing_job(run: CellRun, suite: Suite, share: Share) -> Iterator[SuiteJob]:
    plain = replace(suite, isolate=False, ranks=None, workers=ONE)
    share = replace(share, effect=replace(share.effect, lists=True))
    with temporary_folder() as folder, open_job(run, plain, share, folder) as job:
        open_scratch(folder)
        try:
            yield job
        finally:
            remove_scratch(folder)
