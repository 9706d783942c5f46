"""Each recipe says when it runs, and a finding of its checks fails the required job."""

import pytest

from citasks.core.config.load import load
from citasks.parts.pipelines.keys import TriggerKeys
from tests.recipes.conftest import Recipe

CHANGES = {"pull-request": "pr", "push": "pr"}


@pytest.mark.parametrize(
    ("heading", "triggers", "linted"),
    [
        ("A vendor's SDK", CHANGES, "trainer"),
        ("A conda matrix", CHANGES, ""),  # test_on_hosts.py runs its checks
        ("Nightly torch", {"schedule": "nightly"}, "speedy"),
        ("A prebuilt wheel", CHANGES, "runtime"),
        ("ROCm images", CHANGES | {"schedule": "nightly"}, "models"),
    ],
)
def test_triggers_and_checks(workspace, heading, triggers, linted):
    Recipe(workspace, heading, {})
    project = load(workspace.root)
    profiles = project.profiles.values()
    assert {
        event: profile.name for profile in profiles for event in TriggerKeys.of(profile).events
    } == triggers
    first = project.profiles[next(iter(triggers.values()))]
    assert project.expected(first)["checks"] == list(project.checks) != []
    if linted:
        workspace.write({f"{linted}/__init__.py": "import os\n"})
        variables = {"CITASKS_PROFILE": "auto", "CITASKS_EVENT": next(iter(triggers))}
        assert "F401" in workspace.nox("-s", "checks", env=variables).expect(1).text
