"""Finds the profile for the event that started the pipeline."""

from collections.abc import Sequence
from dataclasses import replace

from citasks.core.base.errors import UsageError
from citasks.core.config.model import Project
from citasks.core.config.profiles import VARIABLE, Profile
from citasks.core.config.schema import Machines, NamesOrAll
from citasks.parts.pipelines import triggers
from citasks.parts.pipelines.keys import AUTO, LABEL, TriggerKeys
from citasks.parts.pipelines.triggers import MERGE_QUEUE, PULL_REQUEST, Trigger


def triggered_profile(project: Project) -> Profile:
    trigger = triggers.current()
    wanted = {f"{LABEL}{label}".casefold() for label in trigger.labels}
    found = [
        profile
        for profile in project.profiles.values()
        if wanted.intersection(event.casefold() for event in TriggerKeys.of(profile).events)
    ]
    usual = find_profile(project, trigger)
    if usual and usual not in found:
        found.append(usual)
    if not found:
        raise UsageError(
            f"No profile runs on {trigger}.",
            "Give a profile that `on` or `schedule`, or take the trigger out of the pipeline file.",
        )
    return found[0] if len(found) == 1 else _join_profiles(project, found)


def find_profile(project: Project, trigger: Trigger) -> Profile | None:
    """Find the profile of an event, whatever labels it has."""
    if not project.profiles:
        return Profile(
            AUTO, tuple(cell.name for cell in project.cells), None, NamesOrAll(tuple(project.checks))
        )
    keys = {name: TriggerKeys.of(profile) for name, profile in project.profiles.items()}
    fitting = [name for name in keys if keys[name].fits(trigger)]
    names = [name for name in fitting if keys[name].on or keys[name].schedule] or fitting[:1]
    if len(names) > 1:
        next_step = f"Name one in {VARIABLE}. In a pipeline, each needs its own `on` or `schedule`."
        raise UsageError(f"The profiles {' and '.join(names)} all run on {trigger}.", next_step)
    if not names and trigger.event == MERGE_QUEUE:
        return find_profile(project, Trigger(PULL_REQUEST))
    return project.profiles[names[0]] if names else None


def _join_profiles(project: Project, profiles: Sequence[Profile]) -> Profile:
    """Make a profile that runs all that any of these does. The first to have a cell gives its machine."""
    machines = {
        cell.name: TriggerKeys.of(profile).labels(cell)
        for profile in reversed(profiles)
        for cell in project.cells_of(profile)
    }
    suites = (
        name for profile in profiles for cell in project.cells_of(profile) for name in profile.suites_of(cell)
    )
    for_forks = {
        TriggerKeys.of(profile).self_hosted_forks for profile in profiles if TriggerKeys.of(profile).runs_on
    }
    joined = replace(
        profiles[0],
        name=AUTO,
        cells=tuple(machines),
        suites=tuple(dict.fromkeys(suites)) or None,
        checks=NamesOrAll(tuple(dict.fromkeys(name for profile in profiles for name in profile.checks))),
        shards=max(profile.shards for profile in profiles),
    )
    keys = TriggerKeys(
        runs_on=Machines(tuple(machines.items())),
        self_hosted_forks=for_forks.pop() if len(for_forks) == 1 else "fail",
    )
    return joined.with_keys(keys)
