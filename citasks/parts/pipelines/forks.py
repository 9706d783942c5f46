"""Keeps a fork's pull request off self-hosted machines, and leaves out the suites whose secrets it lacks."""

from citasks.core.absences import unset_among
from citasks.core.cell_run import Absence, CellRun
from citasks.core.config.axes import Axes
from citasks.core.config.profiles import Profile
from citasks.core.config.suites import Suite
from citasks.parts.pipelines import triggers
from citasks.parts.pipelines.keys import ForkKeys, TriggerKeys


def find_absences(run: CellRun) -> dict[str, Absence]:
    off_its_machine = _off_its_machine(run.selection.profile, run.cell)
    absences = {suite.name: off_its_machine or _lacks_secret(suite) for suite in run.suites}
    return {name: absence for name, absence in absences.items() if absence}


def is_kept_off(keys: TriggerKeys, cell: Axes) -> bool:
    """Say whether this run has a fork's code, and the cell would take it to a self-hosted machine."""
    is_guarded = keys.self_hosted_forks != "run" and triggers.is_self_hosted(keys.labels(cell))
    return is_guarded and triggers.current().is_fork


def _off_its_machine(profile: Profile | None, cell: Axes) -> Absence | None:
    keys = TriggerKeys.of(profile) if profile else TriggerKeys()
    if not is_kept_off(keys, cell):
        return None
    reason = f"not run: a fork's code is kept off the machine {', '.join(keys.labels(cell))}"
    next_step = "Read the change and push it to a branch of this repository, or set `self-hosted-forks`."
    return Absence(reason, "" if keys.self_hosted_forks == "skip" else next_step)


def _lacks_secret(suite: Suite) -> Absence | None:
    """Check the suite's secrets. Those of its data count only where it is optional, as data may be cached."""
    is_optional = ForkKeys.of(suite).optional_on_forks
    needed = [*suite.secrets, *suite.footprint.credentials] if is_optional else suite.secrets
    lacking = ", ".join(unset_among(needed))
    if not (lacking and triggers.current().is_fork):
        return None
    reason = f"not run: a fork's pull request does not get the secret {lacking}"
    next_step = f"To allow that, set optional-on-forks = true in the suite {suite.name}."
    return Absence(reason, "" if is_optional else next_step)
