"""Prints a cell's environment at its start, and at its end the kind of run and its report's place."""

import textwrap
from pathlib import Path

from citasks.core.base import console, host, process, providers
from citasks.core.base.results import CellResult, EnvironmentRecord
from citasks.core.reports import store
from citasks.core.reports.publish import readable_files
from citasks.core.selection import LAUNCHER, REPLAY


def show_environment(record: EnvironmentRecord) -> None:
    facts = {
        "Python": record.python,
        "torch": f"{record.torch} ({record.build})" if record.torch else "",
        "devices": ", ".join(record.devices),
        "driver": record.driver,
        "nvcc": record.nvcc,
    }
    console.say(", ".join(f"{name} {value}" for name, value in facts.items() if value))
    packages = " ".join(f"{name}=={version}" for name, version in sorted(record.packages.items()))
    console.say(
        textwrap.fill(packages, 110, initial_indent="  ", subsequent_indent="  ", break_on_hyphens=False)
    )
    for name, commit in record.commits.items():
        console.say(f"  {name} is at commit {commit}")


def show_report(result: CellResult, reports: Path) -> None:
    if result.request.editable:
        console.say("\nThis run was editable: it tested the checkout, and does not count for the whole cell.")
    elif result.narrowed:
        console.say("\nThis run was partial. It has a report of its own, and changes no earlier result.")
    elif result.is_partial:
        console.say("\nThis run was partial. The report keeps the earlier results of what it left out.")
    folder = store.folder_of(reports, result)
    if not result.ok and providers.is_ci() and any(folder.glob("pylock*.toml")):
        command = process.show([*LAUNCHER, "nox", "-s", result.name, "--", REPLAY, "DIR"])
        console.say(
            f"\nTo get these packages, download the job's {reports.name} as DIR and run:\n  {command}"
        )
    home = reports / store.NARROWED if result.narrowed else reports
    name, *_ = [*readable_files(), store.JUNIT]
    console.say(f"\nReport: {host.relative_path(home / name)}")
