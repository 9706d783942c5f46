"""Tells a Slack channel why a run has failed."""

import html
import os
from contextlib import suppress
from pathlib import Path

from citasks.core.base import console, files, http_client, masking
from citasks.core.base.errors import CitasksError
from citasks.core.reports.store import FORMAT, SUMMARY

MOST_CAUSES = 3
LONGEST_CAUSE = 300


def notify(reports: Path) -> None:
    webhook = masking.read_secret("SLACK_WEBHOOK")
    # Without markup, and with its brackets escaped, a test's message can mention nobody.
    message = {"text": html.escape(masking.mask(_describe_run(reports)), quote=False), "mrkdwn": False}
    with http_client.Session() as session:
        response = session.request("POST", webhook, json=message, timeout=60)
    if not response.ok:
        raise CitasksError(
            f"Slack refused the message with status {response.status_code}: {response.text[:100]}",
            "Check that the secret which `slack` names holds the URL of an incoming webhook.",
        )
    console.say("Slack was told of the failure.")


def _describe_run(reports: Path) -> str:
    causes = []
    with suppress(CitasksError):
        causes = files.read_json(reports / SUMMARY, FORMAT)["causes"]
    repository = os.environ.get("GITHUB_REPOSITORY", reports.parent.name)
    lines = [f"The scheduled tests of {repository} failed."]
    for cause in causes[:MOST_CAUSES]:
        where = f" ({cause['in_common']})" if cause["in_common"] else ""
        lines.append(f"• {cause['count']} × {cause['message'][:LONGEST_CAUSE]}{where}")  # noqa: RUF001
    if len(causes) > MOST_CAUSES:
        lines.append(f"There are {len(causes) - MOST_CAUSES} more causes.")
    if not causes:
        lines.append("They left no report that names a cause.")
    if "GITHUB_RUN_ID" in os.environ:
        server = os.environ.get("GITHUB_SERVER_URL", "")
        lines.append(f"{server}/{repository}/actions/runs/{os.environ['GITHUB_RUN_ID']}")
    return "\n".join(lines)
