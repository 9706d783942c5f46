"""Has coverage.py write the combined coverage.xml and HTML report."""

from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from tokenize import TokenError
from typing import Any

import coverage
from coverage.phystokens import source_token_lines

from citasks.reports.coverage.measurements import MeasuredFile, Measurement


class _Reporter(coverage.FileReporter):
    """Answers from a suite's analysis, where coverage.py would parse the file with this Python."""

    def __init__(self, root: Path, name: str, file: MeasuredFile) -> None:
        super().__init__(str(root / name))
        self._name, self._file = name, file

    def relative_filename(self) -> str:
        return self._name

    def source(self) -> str:
        return self._file.source

    def lines(self) -> set[int]:
        return set(self._file.statements)

    def excluded_lines(self) -> set[int]:
        return set(self._file.excluded)

    def exit_counts(self) -> dict[int, int]:
        return dict(self._file.exits)

    def arcs(self) -> set[tuple[int, int]]:
        return set(self._file.missed)  # the others show in `exit_counts`

    def source_token_lines(self) -> Iterable[list[tuple[str, str]]]:
        with suppress(SyntaxError, TokenError, ValueError):  # it is for a newer Python, or for none
            return list(source_token_lines(self.source()))
        return super().source_token_lines()


def write(total: Measurement, root: Path, xml: Path, html: Path) -> None:
    reporters = {str(root / name): _Reporter(root, name, file) for name, file in total.files.items()}

    class Combined(coverage.Coverage):
        def _get_file_reporter(self, morf: Any) -> coverage.FileReporter:
            return reporters[morf]

    combined = Combined(data_file=None, config_file=False)
    for name, value in total.options.items():
        combined.set_option(name, value)
    data = combined.get_data()
    executed = {str(root / name): file.executed for name, file in total.files.items()}
    if total.has_branches:
        data.add_arcs({path: [(-1, line) for line in lines] for path, lines in executed.items()})
    else:
        data.add_lines(executed)
    data.touch_files(executed)
    combined.xml_report(outfile=str(xml))
    combined.html_report(directory=str(html))
