"""Measures coverage in every process of a suite, and combines it under the checkout's paths."""

import atexit
import importlib
import io
import json
import os
import sys
from contextlib import closing, suppress
from itertools import islice
from typing import Any, Dict, Iterator, List, NoReturn

from ...core.guest import wheel_guard
from ...core.guest.system import relative_path, working_in

INSTALLED = "/site-packages/"
CHOOSE_FILES = ("source", "source_pkgs", "source_dirs", "run_include")
OPTIONS = (
    *("report:fail_under", "report:precision", "report:skip_covered", "report:ignore_errors"),
    *("report:exclude_lines", "report:partial_branches", "report:partial_branches_always"),
    *("html:title", "xml:package_depth"),
)
# Each starts a second measurement in a child, which has this one already, and takes its lines elsewhere.
SECOND_MEASUREMENTS = {"concurrency": "multiprocessing", "patch": "fork"}


def start() -> None:
    try:
        coverage = importlib.import_module("coverage")
    except ImportError:  # some other Python, which a test has started
        return
    settings = json.loads(os.environ["CITASKS_STARTUP_COVERAGE"])
    with working_in(settings["root"]):  # coverage finds its configuration, and the paths in it, from the cwd
        measure = _coverage(coverage, settings, data_suffix=True)
        if not any(getattr(measure.config, option, None) for option in CHOOSE_FILES):
            installed = wheel_guard.PACKAGE and wheel_guard.installed_location(wheel_guard.PACKAGE)
            source = installed if os.path.isdir(installed) else wheel_guard.PACKAGE or settings["root"]
            measure.set_option("run:source", [source])
        measure.set_option("run:disable_warnings", ["no-data-collected", "module-not-imported"])
        for option, value in SECOND_MEASUREMENTS.items():
            chosen = getattr(measure.config, option, None) or []
            if value in chosen:
                measure.set_option("run:" + option, [other for other in chosen if other != value])
        measure.start()
    _note_other_measurements(coverage, measure, settings["rivals"])
    exit_now = os._exit

    def save() -> None:
        try:
            measure.stop()
            measure.save()
        except Exception as error:  # a test's result must not depend on its measurement
            sys.stderr.write("coverage was not saved: {}\n".format(error))

    def save_and_exit(status: int) -> NoReturn:
        save()
        exit_now(status)

    atexit.register(save)
    os._exit = save_and_exit  # forked children end here, and skip atexit


def _note_other_measurements(coverage: Any, ours: Any, file: str) -> None:
    """Name in `file` each package that starts coverage.py too. That pauses ours, which then misses lines."""
    start_measuring = coverage.Coverage.start

    def note_and_start(self: Any) -> None:
        if self is not ours:
            starter = sys._getframe(1).f_globals.get("__name__", "").partition(".")[0]
            with open(file, "a", encoding="utf-8") as rivals:
                rivals.write(starter + "\n")
        start_measuring(self)

    coverage.Coverage.start = note_and_start


def combine(settings: Any) -> None:
    """Write the combined data, coverage.xml and coverage.txt, and print what the merge needs, as JSON."""
    coverage, folder = importlib.import_module("coverage"), settings["folder"]
    measure = _coverage(coverage, settings)
    measure.get_exclude_list()  # this loads the plugins, which may set options
    result: Dict[str, Any] = {
        "options": {name: measure.get_option(name) for name in OPTIONS},
        "version": [*sys.version_info[:2], *coverage.version_info[:2]],
        "files": {},
    }
    roots = {root for file in _data_files(folder) for root in _other_roots(file, settings["root"])}
    measure.set_option("paths", {"checkout": [settings["root"], *sorted(roots)]} if roots else {})
    measure.combine([folder])
    measure.save()
    measure.set_option("paths", {})
    data = measure.get_data()
    for path in data.measured_files():
        if os.path.isfile(path) and _is_reported(measure, path):
            result["files"][_name(path, settings["root"])] = _describe(path, data)
    # The merge judges a file that cannot be parsed. It may be meant for a newer Python than this cell's.
    measure.set_option("report:ignore_errors", True)
    result["total"] = 0.0
    with suppress(coverage.CoverageException):  # it finds no file to report
        measure.xml_report(outfile=os.path.join(folder, "coverage.xml"))
        with open(os.path.join(folder, "coverage.txt"), "w", encoding="utf-8") as table:
            result["total"] = measure.report(file=table)
    print(json.dumps(dict(result, has_branches=data.has_arcs())))


def _data_files(folder: str) -> List[str]:
    names = (name for name in os.listdir(folder) if name.startswith(".coverage."))
    return [os.path.join(folder, name) for name in names if not name.endswith("-journal")]


def _other_roots(file: str, root: str) -> Iterator[str]:
    """Check a data file, and yield where its checkout was if an earlier attempt wrote it in another place."""
    import sqlite3

    try:
        with closing(sqlite3.connect(file)) as database:
            is_begun = database.execute("select 1 from sqlite_master where name = 'file'").fetchone()
            paths = [path for (path,) in database.execute("select path from file")] if is_begun else []
    except sqlite3.DatabaseError as error:
        sys.exit("The data file {} is damaged: {}.".format(file, error))
    if not paths:  # its process was killed as it began to save
        os.remove(file)
    for path in paths:
        if (
            not path.startswith(root + os.sep)
            and INSTALLED not in path.replace(os.sep, "/")
            and not os.path.exists(path)
        ):
            cuts = (index for index, letter in enumerate(path) if index and letter == os.sep)
            yield from islice((path[:cut] for cut in cuts if os.path.isfile(root + path[cut:])), 1)


def _name(path: str, root: str) -> str:
    """Name a file alike on every machine."""
    name = relative_path(path, root)
    return INSTALLED[1:] + name.rpartition(INSTALLED)[2] if INSTALLED in name else name


def _is_reported(measure: Any, path: str) -> bool:
    """Say whether the settings for reports, such as `omit`, leave a file in."""
    try:
        measure.report([path], file=io.StringIO(), ignore_errors=False, skip_empty=False)
    except Exception as error:  # the merge meets any other error again
        return "No data to" not in str(error)
    return True


def _describe(path: str, data: Any) -> Dict[str, Any]:
    with open(path, encoding="utf-8", errors="surrogateescape") as file:
        source = file.read()
    return {
        "source": source,
        "lines": sorted(data.lines(path) or []),
        "arcs": sorted(data.arcs(path) or []),
        "tracer": data.file_tracer(path) or "",
    }


def _coverage(coverage: Any, settings: Any, **options: Any) -> Any:
    data_file = os.path.join(settings["folder"], ".coverage")
    measure = coverage.Coverage(data_file=data_file, config_file=settings["config"] or True, **options)
    measure.set_option("run:relative_files", False)
    measure.set_option("run:parallel", "data_suffix" in options)
    measure.set_option("run:omit", (measure.get_option("run:omit") or []) + settings["omit"])
    return measure


if __name__ == "__main__":
    combine(json.loads(sys.argv[1]))
