"""A merge loads no more of a part than its reports call for."""

import subprocess
import sys

import pytest

from citasks.core.base.version import HOME
from tests.core.reports.stored import passed, store_cell, summary

pytestmark = pytest.mark.quick

MERGE = """
import sys
from pathlib import Path

from citasks.core.config.model import Project
from citasks.core.reports.publish import write_reports

project = Project(Path(sys.argv[1]))
write_reports(project.reports, project=project)
print(*sys.modules)
"""


def test_a_plain_merge_leaves_unused_parts_unloaded(tmp_path):
    reports = tmp_path / "test-reports"
    store_cell(reports, "cell", {"unit": [passed("a")]})
    modules = subprocess.check_output([sys.executable, "-c", MERGE, tmp_path], cwd=HOME.parent, text=True)
    loaded = {name.removeprefix("citasks.parts.") for name in modules.split()}
    assert "page.write" in loaded
    assert loaded.isdisjoint({"coverage.figure", "curves.plots", "bisect.answers"})
    written = summary(reports)
    assert (written["coverage"], written["bisections"], written["flake_rates"]) == (None, [], [])
