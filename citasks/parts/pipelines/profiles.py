"""Finds the profile for the event that started the pipeline."""

from citasks.core.base.errors import UsageError
from citasks.core.config.model import Project
from citasks.core.config.profiles import VARIABLE, Profile
from citasks.core.config.schema import NamesOrAll
from citasks.parts.pipelines import triggers
from citasks.parts.pipelines.keys import AUTO, TriggerKeys


def triggered_profile(project: Project) -> Profile:
    if not project.profiles:
        return Profile(
            AUTO, tuple(cell.name for cell in project.cells), None, NamesOrAll(tuple(project.checks))
        )
    trigger = triggers.current()
    keys = {name: TriggerKeys.of(profile) for name, profile in project.profiles.items()}
    fitting = [
        name
        for name in keys
        if trigger.event in keys[name].events and trigger.cron in ("", keys[name].schedule)
    ]
    names = [name for name in fitting if keys[name].on or keys[name].schedule] or fitting[:1]
    event = f"the schedule {trigger.cron!r}" if trigger.cron else f"a {trigger.event.replace('-', ' ')}"
    if not names:
        next_step = "Give a profile that `on` or `schedule`, or take the trigger out of the pipeline file."
        raise UsageError(f"No profile runs on {event}.", next_step)
    if len(names) > 1:
        next_step = f"Give each its own `on` or `schedule`, or name one in {VARIABLE}."
        raise UsageError(f"The profiles {' and '.join(names)} all run on {event}.", next_step)
    return project.profiles[names[0]]
