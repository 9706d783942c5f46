"""The report of a job that runs out of sight. However the job is lost, the report has an error."""

from dataclasses import replace
from pathlib import Path

from citasks.errors import CitasksError
from citasks.remote.jobs import RemoteJob
from citasks.reports import store
from citasks.results import Case, CellResult, Outcome


class Record:
    """Made before the job starts, in place of whatever an earlier run left. The job writes over it."""

    def __init__(self, reports: Path, job: RemoteJob) -> None:
        self.job = job
        self._begun = CellResult(
            id=job.cell.id,
            name=job.cell.name,
            python=job.cell.python,
            torch=job.cell.torch,
            cuda=job.cell.cuda,
            variant=job.cell.variant,
            shard=(job.shard.index, job.shard.total) if job.shard else None,
        )
        try:
            self.folder = store.begin_cell(reports, self._begun)
        except PermissionError as error:
            raise CitasksError(
                f"Cannot replace the last report of {job.name} in {reports}: {error}.",
                "Another user, or a container that ran as root, wrote it. Delete that folder.",
            ) from None
        (reports / ".gitignore").write_text("*\n")

    def result(self) -> CellResult:
        try:
            return store.load_cell(self.folder)
        except CitasksError:  # the job died just as it emptied the folder
            return self._begun

    def add_error(self, where: str, error: Exception) -> None:
        """Close the record with an error beside whatever the job did report."""
        result = self.result()
        case = Case(
            where, self.job.name, Outcome.ERROR, message=str(error).partition("\n")[0], detail=str(error)
        )
        suite = store.write_suite(self.folder, f"{where}.job", [case], 0.0)  # no user's suite has a dot
        store.save_cell(self.folder, replace(result, finished=True, suites=(*result.suites, suite)))
