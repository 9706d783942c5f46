"""Has coverage.py combine and report. It is a program, as coverage.py names files from its working directory.

It starts in the project, reads its orders as JSON from the file that it is given, and prints the percentage.
"""

import io
import json
import os
import sys
from pathlib import Path
from typing import Any

from coverage import Coverage

EXCLUSIONS = ("exclude_lines", "partial_branches", "partial_branches_always")


def report(orders: dict[str, Any]) -> float:
    project = Coverage(data_file=None).config
    sys.path.append(str(Path.cwd()))  # a plugin may be one of the project's modules
    os.chdir(orders["sources"])
    combined = Coverage(data_file=str(Path(orders["data"], ".coverage")), config_file=False)
    combined.set_option("run:relative_files", True)
    for name in EXCLUSIONS:  # a suite's own options replace these, where it has stored them
        combined.set_option(f"report:{name}", project.get_option(f"report:{name}"))
    for name, value in orders["options"].items():
        combined.set_option(name, value)
    # Other plugins only set options, and have done that in the suites.
    plugins = [
        name for name in project.plugins if any(tracer.startswith(f"{name}.") for tracer in orders["tracers"])
    ]
    combined.set_option("run:plugins", plugins)
    combined.config.plugin_options = project.plugin_options

    combined.combine([orders["data"]], strict=True)
    percent = combined.report(file=io.StringIO(), skip_covered=False)
    if orders["xml"]:
        combined.xml_report(outfile=orders["xml"])
        combined.html_report(directory=orders["html"])
    return percent


if __name__ == "__main__":
    try:
        print(report(json.loads(Path(sys.argv[1]).read_text())))
    except Exception as error:  # a plugin may raise anything
        sys.exit(str(error) or repr(error))
