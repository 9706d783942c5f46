import json
import tempfile
import tracemalloc
import xml.etree.ElementTree as ET
from dataclasses import replace
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from citasks.core.base import masking
from citasks.core.base.errors import CitasksError
from citasks.core.base.results import Case, CaseKind, Counts, EnvironmentRecord, Outcome, Step
from citasks.core.config.model import Project
from citasks.core.reports import store
from citasks.core.reports.findings import CellSummary, sections_of_cell
from citasks.core.reports.publish import write_reports
from citasks.core.reports.sections import as_markdown
from tests.core.reports.stored import errors, failed, outcomes, passed, store_cell, summary

pytestmark = pytest.mark.quick


def test_a_record_reads_back_as_it_was_saved(tmp_path):
    cell = store_cell(
        tmp_path / "job/deep",
        "cell",
        {"unit": [failed("a", rerun="nox", file="a.py", line=3)]},
        shard=(1, 2),
        steps=(Step("environment", 1.5, True),),
        environment=EnvironmentRecord(packages={"torch": "1.11.0"}, devices=("V100",)),
        extra={"history": {"changed": {"numpy": ["1", "2"]}}},
    )
    (folder,) = store.cell_folders(tmp_path)
    assert store.load_cell(folder) == cell
    assert json.loads((folder / "environment.json").read_text())["packages"] == {"torch": "1.11.0"}


def test_a_record_of_format_1_opens_without_the_keys_that_came_later(tmp_path):
    (tmp_path / "cell.json").write_text(
        '{"format": 1, "id": "i", "name": "n", "run": "r", "started": "s", "x": 1}'
    )
    assert store.load_cell(tmp_path).name == "n"


@pytest.mark.parametrize("text", ["", '{"format": 1}', '{"format": 1, "shard": [1]}', '{"format": 99}'])
def test_a_damaged_record_is_an_error_and_its_cases_still_merge(tmp_path, text):
    store_cell(tmp_path, "cell", {"unit": [passed("a")]})
    (tmp_path / "cell/cell.json").write_text(text)
    with pytest.raises(CitasksError):
        store.load_cell(tmp_path / "cell")
    assert write_reports(tmp_path).counts == Counts(passed=1, errors=1)
    assert "cell.json" in errors(tmp_path)[0]


def test_beginning_a_cell_removes_its_other_splits_and_nothing_else(tmp_path):
    store_cell(tmp_path, "cell-gpu", {"unit": [passed("other cell")]})
    store_cell(tmp_path, "cell", {"unit": [passed("whole")]})
    store_cell(tmp_path, "cell", {"unit": [passed("third")]}, shard=(3, 3))
    store_cell(tmp_path, "cell", {"unit": [passed("one")]}, shard=(1, 2))
    store_cell(tmp_path, "cell", {"old": [passed("stale")]}, shard=(2, 2))
    store_cell(tmp_path, "cell", {"unit": [passed("two")]}, shard=(2, 2))
    write_reports(tmp_path)
    assert [name for name, _ in outcomes(tmp_path)] == ["one", "other cell", "two"]


@given(st.text(st.characters(exclude_categories=()) | st.sampled_from('<&"\r\n\x00\x1b]>\ud800\uffff')))
def test_any_text_gives_valid_xml_and_json(text):
    with tempfile.TemporaryDirectory() as name:
        case = failed(
            text, text, detail=text, output=text, rerun=text, log=text, attempts=(failed("a", text),)
        )
        store_cell(Path(name), "cell", {"unit": [case]})
        assert write_reports(Path(name)).counts == Counts(failed=1)
        assert len(outcomes(Path(name))) == len(summary(Path(name))["failures"]) == 1


def test_long_output_keeps_its_head_and_tail_and_no_part_of_a_secret(tmp_path):
    masking.add_secret("ZZZZZZZ")
    store.write_suite(tmp_path, "unit", [failed("a", output="head" + "-ZZZZZZZ" * 100_000 + "tail")], 1)
    output = ET.parse(tmp_path / "unit/junit.xml").findtext(".//system-out")
    assert output.startswith("head") and output.endswith("tail") and "characters left out" in output
    assert len(output) <= store.LONGEST_OUTPUT and "Z" not in output


def test_writing_a_suite_does_not_hold_its_cases(tmp_path):
    tracemalloc.start()
    result = store.write_suite(
        tmp_path, "unit", (failed(f"t{n}", output=f"{n}" * 2000) for n in range(3000)), 1
    )
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (result.counts.failed, len(result.failures)) == (3000, store.MOST_FAILURES)
    assert peak < (tmp_path / "unit/junit.xml").stat().st_size / 10


def test_a_cases_kind_is_stored_and_not_guessed_from_its_message(tmp_path):
    lookalike = replace(passed("test"), outcome=Outcome.SKIPPED, message="advisory: needs a GPU")
    check = Case("checks", "lint", Outcome.SKIPPED, message="exited with code 1", kind=CaseKind.ADVISORY)
    store_cell(tmp_path / "job", "cell", {"unit": [lookalike]})
    store_cell(tmp_path / "job", "checks", {"checks": [check]})
    write_reports(tmp_path / "job")
    write_reports(tmp_path / "only-xml", sources=[str(tmp_path / "job/junit.xml")])
    for folder in ("job", "only-xml"):
        assert [each["name"] for each in summary(tmp_path / folder)["advisory"]] == ["lint"]


@pytest.mark.parametrize(("kept", "passes"), [(0, 0), (2, 1), (3, 2)])
def test_stored_cases_that_were_cut_short_are_an_error(tmp_path, kept, passes):
    store_cell(tmp_path, "cell", {"unit": [passed("a"), passed("b"), failed("c")]})
    file = tmp_path / "cell/unit" / store.CASES
    file.write_text("".join(file.read_text().splitlines(keepends=True)[:kept]))
    assert write_reports(tmp_path).counts == Counts(passed=passes, errors=1)
    assert errors(tmp_path) == ["The report cell/unit/cases.jsonl is cut short or damaged."]


def test_stored_cases_of_a_later_format_are_refused(tmp_path):
    store_cell(tmp_path, "cell", {"unit": [passed("a")]})
    file = tmp_path / "cell/unit" / store.CASES
    file.write_text(file.read_text().replace('"format": 1', '"format": 99'))
    assert not write_reports(tmp_path).ok
    assert "has format 99" in errors(tmp_path)[0]


def test_a_cells_job_summary_lists_its_suites(tmp_path):
    cell = store_cell(tmp_path, "cell", {"unit": [passed("a")]})
    markdown = as_markdown(sections_of_cell(CellSummary(Project(tmp_path), cell)))
    assert "| suite | passed | failed |" in markdown and "| unit | 1 | 0 |" in markdown
