"""Reads what suites have measured, and hands it to coverage.py.

A suite stores its lines or arcs as JSON, with the files' text. CI artifacts leave out a hidden `.coverage`,
and the merge's checkout lacks the files that a build generated. See guest.py.
"""

import json
import os
import platform
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from citasks.core.base import files, process
from citasks.core.base.errors import CitasksError

FORMAT = 2
FOLDER = "coverage"  # in a suite's folder
NARROWED = "narrowed.json"  # where citasks 0.3 put the measurement of a narrowed run
GENERATED = "site-packages/"  # starts the name of a file that only the wheel has


@dataclass(frozen=True)
class MeasuredFile:
    source: bytes
    lines: list[int]
    arcs: list[tuple[int, int]]
    tracer: str  # the plugin that measured it, if any


@dataclass(frozen=True)
class Measurement:
    label: str  # the suite that it is from
    options: dict[str, Any]  # coverage.py's
    version: tuple[int, ...]  # of its Python, and then of its coverage.py
    has_branches: bool
    files: dict[str, MeasuredFile]

    @classmethod
    def read(cls, path: Path, label: str) -> "Measurement":
        try:
            stored = files.read_json(path, FORMAT)
            found = {
                _inside(name): _restore(file, stored["format"]) for name, file in stored["files"].items()
            }
            options = stored["options"] | {
                "report:fail_under": float(stored["options"]["report:fail_under"]),
                "report:precision": int(stored["options"]["report:precision"]),
            }
            return cls(
                label, options, tuple(map(int, stored["version"])), bool(stored["has_branches"]), found
            )
        except (CitasksError, LookupError, TypeError, ValueError, AttributeError) as error:
            next_step = f"Run that suite again.\n{path.name}: {error}"
            raise CitasksError(f"The coverage data of {label} cannot be read.", next_step) from None


class Total:
    """Lays out measurements in an empty folder, as the sources and the data files that coverage.py reads."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._first: Measurement | None = None
        self._tracers: set[str] = set()
        self._priority: tuple[float, tuple[int, ...]] = (-1, ())
        self.options: dict[str, Any] = {}

    @property
    def has_files(self) -> bool:
        return self._first is not None

    @property
    def fail_under(self) -> float:
        return float(self.options.get("report:fail_under", 0))

    def add(self, other: Measurement) -> None:
        priority = (other.options["report:fail_under"], other.version)
        if priority > self._priority:
            self._priority, self.options = priority, other.options
        if not other.files:
            return
        first = self._first = self._first or other
        if first.has_branches != other.has_branches:
            branches, lines = (first, other) if first.has_branches else (other, first)
            raise CitasksError(
                f"Coverage does not add up: {branches.label} measured branches, and {lines.label} did not.",
                "Give all suites the same `branch` setting, and run them again.",
            )
        self._write_data(other, [name for name in other.files if self._place_source(other, name)])

    def report(self, root: Path, xml: Path | None, html: Path) -> float:
        """Return the percentage. With `xml`, write both reports too."""
        orders = {
            "sources": self._folder / "sources",
            "data": self._folder,
            "options": self.options,
            "tracers": sorted(self._tracers),
            "xml": xml and xml.absolute(),
            "html": html.absolute(),
        }
        (self._folder / "orders.json").write_text(json.dumps(orders, default=str))
        command = [sys.executable, str(Path(__file__).with_name("program.py")), f"{self._folder}/orders.json"]
        done = process.run(command, cwd=root, timeout=1800, check=False)
        if not done.ok:
            cause = done.output.strip().replace(f"{(self._folder / 'sources').resolve()}/", "").rstrip(".")
            raise CitasksError(
                f"Coverage cannot be reported on Python {platform.python_version()}: {cause}.",
                "Correct or `omit` that file. If it needs a newer Python or a plugin, run citasks on that.",
            )
        return float(done.stdout.splitlines()[-1])

    def _place_source(self, other: Measurement, name: str) -> bool:
        """Write a file's text, and say whether it is the text that earlier measurements had."""
        path, source = self._folder / "sources" / name, other.files[name].source
        if not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(source)
        is_same = path.read_bytes().rstrip() == source.rstrip()
        # A build may write its cell's versions into a file. The first such file stands for them all.
        if not (is_same or name.startswith(GENERATED)):
            raise CitasksError(
                f"Coverage does not add up: {name} in {other.label} differs from that in others.",
                "Run all cells on one commit, and let no job edit the checkout.",
            )
        return is_same

    def _write_data(self, other: Measurement, names: list[str]) -> None:
        from coverage import CoverageData

        data = CoverageData(str(self._folder / ".coverage"), suffix=os.urandom(8).hex())
        if other.has_branches:
            data.add_arcs({name: other.files[name].arcs for name in names})
        else:
            data.add_lines({name: other.files[name].lines for name in names})
        data.touch_files(names)
        tracers = {name: other.files[name].tracer for name in names if other.files[name].tracer}
        data.add_file_tracers(tracers)
        data.close()
        self._tracers.update(tracers.values())


def of_suite(suite_folder: Path, *, narrowed: bool) -> list[Path]:
    """List a suite's measurements: its own, and those of the attempts that it resumed."""
    old = suite_folder / FOLDER / NARROWED
    return [old] if narrowed and old.exists() else sorted(old.parent.glob("measured*.json"))


def _inside(name: str) -> str:
    """Keep a file's name within one folder, although the file may lie above the project."""
    return "/".join("outside" if segment == ".." else segment for segment in name.split("/") if segment)


def _restore(stored: dict[str, Any], version: int) -> MeasuredFile:
    if version == 1:  # it has the lines that ran, and only the arcs that leave a branch
        entries = [(-1, line) for line in stored["executed"]]
        stored = stored | {"lines": stored["executed"], "arcs": [*stored["taken"], *entries], "tracer": ""}
    return MeasuredFile(
        stored["source"].encode(errors="surrogateescape"),
        [int(line) for line in stored["lines"]],
        [(int(start), int(end)) for start, end in stored["arcs"]],
        str(stored["tracer"]),
    )
