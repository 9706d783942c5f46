"""Gives each worker its share of the host: its cores, and whatever a part has reserved for it."""

import uuid
from collections.abc import Sequence
from dataclasses import replace

from citasks.core.base.cores import usable_cores, usable_memory, visible_cores
from citasks.core.base.gpu_vendors import VENDORS
from citasks.core.config.suites import Suite
from citasks.core.runner.additions import WorkerResources
from citasks.core.runner.job import SuiteJob

THREAD_VARIABLES = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS")
PROCESS_BYTES = 1 << 30  # the memory that "auto" allows for each process


def count_workers(suite: Suite) -> int:
    if isinstance(suite.workers, int):
        return suite.workers
    processes = min(usable_cores(), usable_memory() // PROCESS_BYTES)
    return max(1, processes // (suite.ranks or 1))


def list_workers(job: SuiteJob) -> list[WorkerResources]:
    return job.additions.workers or [WorkerResources() for _ in range(count_workers(job.suite))]


def name_as_xdist_does(workers: Sequence[WorkerResources]) -> list[WorkerResources]:
    common = {"PYTEST_XDIST_WORKER_COUNT": str(len(workers)), "PYTEST_XDIST_TESTRUNUID": uuid.uuid4().hex}
    return [
        replace(worker, variables={**worker.variables, **common, "PYTEST_XDIST_WORKER": f"gw{number}"})
        for number, worker in enumerate(workers)
    ]


def list_differing_variables(workers: Sequence[WorkerResources]) -> list[str]:
    first = workers[0].variables
    differing = {
        name for worker in workers for name, value in worker.variables.items() if value != first.get(name)
    }
    return ["MASTER_PORT", *sorted(differing)]


def make_worker_variables(resources: WorkerResources, job: SuiteJob) -> dict[str, str]:
    variables = {**_add_defaults(job, len(list_workers(job))), **resources.variables}
    return {name: value for name, value in variables.items() if value is not None}


def _add_defaults(job: SuiteJob, workers: int) -> dict[str, str]:
    defaults: dict[str, str] = {}
    cores = usable_cores()
    share = cores // (workers * (job.suite.ranks or 1))
    if share < visible_cores() and not any(name in job.variables for name in THREAD_VARIABLES):
        defaults |= dict.fromkeys(THREAD_VARIABLES, str(share or 1))
    if job.suite.has_workers:
        defaults["MASTER_ADDR"] = "127.0.0.1"
        if job.suite.isolate or not job.suite.ranks:
            for vendor in VENDORS.values():
                defaults |= vendor.fork_variables
    elif cores < visible_cores():
        defaults["PYTEST_XDIST_AUTO_NUM_WORKERS"] = str(cores)
    wanted = {name: value for name, value in defaults.items() if name not in job.suite.unset}
    return {**wanted, **job.variables}
