"""Gives each worker its share of the host: its cores, and whatever a part has reserved for it."""

from citasks.core.base.cores import usable_cores, visible_cores
from citasks.core.base.gpu_vendors import VENDORS
from citasks.core.runner.additions import WorkerResources
from citasks.core.runner.job import SuiteJob

THREAD_VARIABLES = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS")


def list_workers(job: SuiteJob) -> list[WorkerResources]:
    return job.additions.workers or [WorkerResources() for _ in range(job.suite.workers)]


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
        if job.suite.isolate:
            for vendor in VENDORS.values():
                defaults |= vendor.fork_variables
    elif cores < visible_cores():
        defaults["PYTEST_XDIST_AUTO_NUM_WORKERS"] = str(cores)
    wanted = {name: value for name, value in defaults.items() if name not in job.suite.unset}
    return {**wanted, **job.variables}
