"""Lists the secrets that a pipeline must give to its jobs."""

from collections.abc import Iterable

from citasks.core.base.errors import UsageError
from citasks.core.config.model import Project
from citasks.core.config.schema import is_variable
from citasks.core.config.suites import Suite


def list_secrets(project: Project) -> list[str]:
    names = list_secrets_of_cell(project, project.suites.values(), is_contained=True)
    if not all(map(is_variable, names)):  # it is not shown, as it may be the secret itself
        raise UsageError("An entry of `secrets` is no variable's name.", "Use only letters, digits and _.")
    return names


def list_secrets_of_cell(project: Project, suites: Iterable[Suite], *, is_contained: bool) -> list[str]:
    of_container = project.footprint.secrets if is_contained else ()
    of_suites = (name for suite in suites for name in suite.secrets)
    return sorted({*project.secrets, *project.footprint.credentials, *of_container, *of_suites})
