import csv
import shutil
import subprocess
import sys
import tempfile
import xml.etree.ElementTree as ET
from itertools import accumulate
from pathlib import Path
from xml.sax.saxutils import quoteattr

import junitparser
import pytest
from hypothesis import given
from hypothesis import strategies as st
from lxml import etree

from citasks.core.base import masking
from citasks.core.base.errors import UsageError
from citasks.core.base.results import Counts
from citasks.core.reports.junit import xml_stream
from citasks.core.reports.publish import write_reports
from tests.core.reports.stored import errors, failed, merged, outcomes, passed, store_cell, summary

pytestmark = pytest.mark.quick

ONE_PASS = '<testsuite name="s"><testcase classname="c" name="a"/></testsuite>'


@pytest.fixture
def reports(tmp_path):
    (tmp_path / "reports").mkdir()
    return tmp_path / "reports"


def merge(reports, *contents):
    for number, content in enumerate(contents):
        (reports / f"{number}.xml").write_bytes(content if isinstance(content, bytes) else content.encode())
    return write_reports(reports)


@pytest.mark.parametrize(
    ("content", "counts"),
    [
        ('<testsuite errors="1"><error message="no class"/></testsuite>', Counts(errors=1)),
        ('<testsuites><testsuite tests="6" failures="2"/></testsuites>', Counts(failed=1)),
        ('<testsuites errors="1"><testsuite><testcase/></testsuite></testsuites>', Counts(1, errors=1)),
        ('<testsuites failures="1"><testsuite failures="1"/></testsuites>', Counts(failed=1)),
        ('<testsuites><testcase name="a"><failure/></testcase></testsuites>', Counts(failed=1)),
        ('<testsuite failures="2"><testcase><failure/><failure/></testcase></testsuite>', Counts(failed=1)),
        ("<testsuite><testcase><skipped/><error/><failure/></testcase></testsuite>", Counts(failed=1)),
        ('<testsuite><testcase status="fail"/><testcase status="notrun"/></testsuite>', Counts(0, 1, 0, 1)),
        ('<testsuite xmlns="urn:x"><testcase><failure/></testcase></testsuite>', Counts(failed=1)),
        ("<testsuite><testcase><results><failure/></results></testcase></testsuite>", Counts(failed=1)),
        ("<testsuite><group><testcase><error/></testcase></group></testsuite>", Counts(errors=1)),
        ("<testsuite><testcase><rerunFailure/></testcase></testsuite>", Counts(1, flaky=1)),
    ],
)
def test_every_way_of_recording_a_result_is_counted_once(reports, content, counts):
    published = merge(reports, content)
    assert (published.counts, published.ok) == (counts, counts.ok)
    reread = junitparser.JUnitXml.fromfile(str(reports / "junit.xml"))
    assert (reread.tests, reread.failures, reread.errors) == (counts.total, counts.failed, counts.errors)


def test_properties_output_and_wall_time_survive(reports):
    def suite(word):
        return f'<testsuite name="s" time="2"><testcase time="5"/><system-out>{word}</system-out></testsuite>'

    properties = '<properties><property name="seed" value="7"/></properties>'
    own = f'<testsuite><testcase name="p">{properties}</testcase></testsuite>'
    merge(reports, f"<testsuites>{properties}{suite('first')}{suite('second')}</testsuites>", own)
    root = merged(reports)
    assert root.find(".//property[@name='seed']").get("value") == "7"
    same_named = root.findall("testsuite[@name='s']")
    assert [(s.get("time"), s.findtext("system-out")) for s in same_named] == [
        ("2.000", "first"),
        ("2.000", "second"),
    ]
    assert "seed=7" in root.findtext(".//testcase[@name='p']/system-out")


def test_nested_suites_share_the_outer_wall_time(reports):
    merge(
        reports,
        '<testsuite name="a" time="5"><testsuite name="b" time="3"><testcase/></testsuite></testsuite>',
    )
    assert [(s.get("name"), s.get("time")) for s in merged(reports)] == [("a", "2.000"), ("a / b", "3.000")]


@pytest.mark.parametrize(
    ("written", "read"),
    [("1,5", 1.5), ("2,503.1", 2503.1), ("2.503,1", 2503.1), ("4.5e-1", 0.45), ("1.5s", 1.5)]
    + [(nonsense, 0) for nonsense in ("-3", "NaN", "inf", "", "soon", ",")],
)
def test_times_are_read_in_every_spelling(reports, written, read):
    merge(reports, f'<testsuite><testcase time="{written}"/></testsuite>')
    assert float(merged(reports).find(".//testcase").get("time")) == read


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "is empty"),
        ("not XML", "is cut short or is not XML"),
        (b"\x89PNG\x00\xff", "is cut short or is not XML"),
        ("<html/>", "is not JUnit XML"),
        ('<!DOCTYPE a [<!ENTITY b "c">]><testsuite name="&b;"/>', "declares XML entities"),
        (f"<!--{' ' * 300_000}--><!DOCTYPE a [<!ENTITY b 'c'>]><testsuite/>", "declares XML entities"),
        ("<testsuite>" * 5000 + "</testsuite>" * 5000, "nests elements more than 100 deep"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_an_unreadable_file_is_an_error_that_names_it_and_the_rest_merge(reports, content, cause):
    assert merge(reports, content, ONE_PASS).counts == Counts(passed=1, errors=1)
    assert errors(reports)[0].startswith(f"The report 0.xml {cause}")


def test_a_file_past_the_size_limit_is_refused_unread(reports):
    with (reports / "huge.xml").open("wb") as file:
        file.truncate(xml_stream.LARGEST_FILE + 1)
    write_reports(reports)
    assert errors(reports) == ["The report huge.xml is larger than 1 GiB."]


def test_a_first_tag_past_the_limit_is_refused_and_the_rest_merge(reports):
    name = "x" * (xml_stream.LONGEST_HEAD - len('<testsuite name="">'))
    contents = [f'<testsuite name="{name}{more}"><testcase/></testsuite>' for more in ("", "x")]
    assert merge(reports, *contents).counts == Counts(passed=1, errors=1)
    assert errors(reports) == [
        "The report 1.xml has more than 10,000,000 characters in or before its first tag."
    ]


@pytest.mark.parametrize(
    "markup",
    ['<failure message="{}"/>', "<failure/><!--{}-->", "<failure/><?note {}?>", "<failure/><{}/>"],
)
def test_huge_markup_is_parsed_only_a_few_times_over(reports, monkeypatch, markup):
    """expat begins an unfinished piece of markup again with each chunk, so that is the work that counts."""
    chunks = []

    class CountingParser(ET.XMLPullParser):
        def feed(self, data):
            chunks.append(len(data))
            super().feed(data)

    monkeypatch.setattr(ET, "XMLPullParser", CountingParser)
    size = 8_000_000
    content = f"<testsuite><testcase>{markup.format('x' * size)}</testcase><testcase/></testsuite>"
    assert merge(reports, content).counts == Counts(passed=1, failed=1)
    assert size < sum(accumulate(chunks)) < 6 * size


def test_huge_names_and_texts_leave_a_small_report(reports):
    huge = "a" + "x" * 1_500_000 + "z"
    case = f'<testcase name="{huge}" file="{huge}"><failure message="{huge}">{huge}</failure></testcase>'
    inner = '<testsuite name="inner"><testcase><failure/></testcase></testsuite>'
    overview = merge(reports, f'<testsuite name="{huge}">{case}{inner}</testsuite>', f"<{huge}/>")
    assert overview.counts == Counts(failed=2, errors=1)
    assert errors(reports)[0].endswith("xz>.")
    assert summary(reports)["failures"][1]["suite"].endswith("xz / inner")
    assert max((reports / name).stat().st_size for name in ("summary.json", "index.html")) < 300_000


@pytest.mark.parametrize("chunk_size", [1, 7, 11])
def test_where_a_chunk_ends_changes_nothing(tmp_path, chunk_size):
    file = tmp_path / "a.xml"
    file.write_text(" " * 70_000 + "<a>" + "<b>&lt;&#27;\x1b[1;31mred\x00&#x1b;</b>" * 50 + "</a>")
    events = list(xml_stream.read_events(file, chunk_size))
    assert [element.text for element in events[0][1]] == ["<#27;red\\x00#x1b;"] * 50


@pytest.mark.parametrize("fault", ["<testc", "</wrong></testsuite>"])
def test_the_cases_before_a_fault_are_kept(reports, fault):
    merge(reports, f'<testsuite><testcase name="a"/><testcase name="b"><failure/></testcase>{fault}')
    assert outcomes(reports) == [("0.xml", "error"), ("a", "passed"), ("b", "failure")]


@pytest.mark.parametrize(
    "content",
    [
        '<testsuite><testcase name="é"/></testsuite>'.encode("utf-16"),
        '<?xml version="1.0" encoding="ISO-8859-1"?><testsuite><testcase name="é"/></testsuite>'.encode(
            "latin-1"
        ),
        '\n <?xml version="1.0" encoding="utf-16"?><testsuite><testcase name="é"/></testsuite>',
        '<?xml version="1.0" encoding="idna"?><testsuite><testcase name="é"/></testsuite>',
        '<!DOCTYPE testsuite><testsuite><testcase name="é">\x1b[31m\x00&#27;&#x0;</testcase></testsuite>',
        '<testsuite><testcase name="é"><system-out>?</system-out></testcase></testsuite>'.encode().replace(
            b"?", b"\xff"
        ),
        '<testsuite><testcase name="é"/></testsuite>'.encode("cp1252"),
        '<testsuite><testcase name="é">&#55357;&#56832;&#xD83D;&#xffff;</testcase></testsuite>',
    ],
    ids=range(8),
)
def test_encodings_and_stray_bytes_do_not_cost_a_report(reports, content):
    merge(reports, content)
    assert outcomes(reports) == [("é", "passed")]


def test_only_the_references_that_xml_forbids_are_spelled_out(tmp_path):
    allowed = {9, 10, 13, *range(0x20, 0xD800), *range(0xE000, 0xFFFE), 0x10000}
    codes = range(0x10001)
    for form in ("#{};", "#x{:X};"):
        file = tmp_path / "a.xml"
        file.write_text("<a>" + "".join(f"&{form.format(code)}" for code in codes) + "</a>")
        *_, (_, root) = xml_stream.read_events(file)
        assert root.text == "".join(chr(code) if code in allowed else form.format(code) for code in codes)


def test_real_pytest_attempts_are_no_passes_and_a_teardown_error_leaves_a_failure(reports, tmp_path):
    (tmp_path / "test_it.py").write_text(
        "import pytest\n"
        "tries = []\n"
        "@pytest.fixture\n"
        "def broken():\n    yield\n    raise OSError\n"
        "@pytest.mark.flaky(reruns=2)\n"
        "def test_flaky():\n    tries.append(1)\n    assert len(tries) == 3\n"
        "@pytest.mark.flaky(reruns=2)\n"
        "def test_always():\n    assert False\n"
        "def test_teardown(broken):\n    assert False\n"
    )
    arguments = ["-m", "pytest", "test_it.py", f"--junitxml={reports}/own.xml"]
    subprocess.run([sys.executable, *arguments], cwd=tmp_path, capture_output=True)
    assert write_reports(reports).counts == Counts(passed=1, failed=2, flaky=1)
    tags = {case.get("name"): [child.tag for child in case] for case in merged(reports).iter("testcase")}
    assert tags == {
        "test_flaky": ["flakyFailure", "flakyFailure"],
        "test_always": ["rerunFailure", "rerunFailure", "failure"],
        "test_teardown": ["failure", "error"],
    }


@pytest.mark.parametrize(
    ("declared", "counts"),
    [(2, Counts(passed=2)), (1, Counts(passed=1, flaky=1)), (6, Counts(passed=1, flaky=1))],
    ids=["collected twice", "rerun", "rerun with subtests"],
)
def test_an_attempt_is_told_from_a_test_that_pytest_collected_twice(reports, declared, counts):
    cases = '<testcase name="a"/>' * 2
    assert merge(reports, f'<testsuite name="pytest" tests="{declared}">{cases}</testsuite>').counts == counts


def test_the_same_test_in_two_cells_or_files_has_distinct_names(reports):
    store_cell(reports, "one", {"unit": [passed("a")]})
    store_cell(reports, "two", {"unit": [failed("a")]})
    merge(reports, ONE_PASS, ONE_PASS, ONE_PASS.replace('"a"', '"a (2)"'))
    names = [(case.get("classname"), case.get("name")) for case in merged(reports).iter("testcase")]
    assert names[:2] == [("one.unit.tests.test_a", "a"), ("two.unit.tests.test_a", "a")]
    assert len(set(names)) == len(names) == 5


def test_a_name_among_plain_ones_is_still_escaped_masked_and_cut(reports):
    masking.add_secret("hunter22")
    names = [f"plain{number}" for number in range(400)]
    names[50], names[150], names[250], names[399] = '<"&\t>', "a[hunter22]", "x" * 5000, "last\n"
    cases = "".join(f"<testcase name={quoteattr(name)}/>" for name in names)
    merge(reports, f"<testsuite>{cases}</testsuite>")
    written = [case.get("name") for case in merged(reports).iter("testcase")]
    assert "characters left out" in written[250]
    names[150], names[250] = "a[***]", written[250]
    assert written == names


def test_each_cell_says_which_run_it_comes_from(reports):
    store_cell(reports, "old", {"unit": [passed("a")]}, run="3", started="2026-02-20T10:00:00+00:00")
    store_cell(reports, "new", {"unit": [passed("a")]})
    write_reports(reports)
    runs = {s.get("name"): s.find(".//property[@name='citasks.run']").get("value") for s in merged(reports)}
    assert runs == {"old: unit": "3", "new: unit": "7"}
    assert summary(reports)["run"] == "7"


def test_no_output_is_read_as_an_input(reports):
    merge(reports, ONE_PASS)
    (reports / "0.xml").write_text(ONE_PASS.replace('"a"', '"b"'))
    for sources in (
        [],
        [str(reports)],
        [f"{reports}/*.xml"],
        [f"{reports}/0.xml", f"{reports}/../reports/0.xml"],
    ):
        for output in (None, reports / "all.xml"):
            assert write_reports(reports, sources=sources, output=output).counts == Counts(passed=1)


def test_another_tools_report_is_not_overwritten(reports):
    (reports / "junit.xml").write_text(ONE_PASS)
    with pytest.raises(UsageError, match="would overwrite it"):
        write_reports(reports)
    assert (reports / "junit.xml").read_text() == ONE_PASS
    assert write_reports(reports, partial=True).counts == write_reports(reports).counts == Counts(passed=1)
    assert (reports / "other-junit.xml").read_text() == ONE_PASS


def test_gathered_jobs_count_once_although_each_brings_its_own_merge(reports, tmp_path):
    for index in (1, 2):
        job = tmp_path / f"job{index}"
        store_cell(job, "cell", {"unit": [passed(f"t{index}")]}, shard=(index, 2))
        (job / "other.xml").write_text(ONE_PASS.replace('"a"', f'"o{index}"'))
        (job / "coverage.xml").write_text("<coverage/>")
        (job / f"cell-shard-{index}-of-2/unit/artifacts").mkdir()
        (job / f"cell-shard-{index}-of-2/unit/artifacts/model.xml").write_text("<net/>")
        write_reports(job, partial=True)
        shutil.copytree(job, reports / job.name)
    again = f"{reports}/job1/cell-shard-1-of-2/unit/junit.xml"
    for sources in ([], [f"{reports}/**/*.xml"], [str(reports), again]):
        assert write_reports(reports, sources=sources).ok
        assert outcomes(reports) == [(name, "passed") for name in ("o1", "o2", "t1", "t2")]


def test_another_run_of_a_cell_is_not_taken_for_the_one_at_hand(reports, tmp_path):
    store_cell(tmp_path / "job", "cell", {"unit": [failed("a")]}, run="8")
    store_cell(tmp_path / "job", "elsewhere", {"unit": [passed("a")]}, run="8")
    write_reports(tmp_path / "job")
    shutil.copy(tmp_path / "job/junit.xml", reports / "job.xml")
    store_cell(reports, "cell", {"unit": [passed("a")]})
    assert write_reports(reports, expected=dict.fromkeys(["cell", "elsewhere"], ("unit",))).counts == Counts(
        passed=2, failed=1, errors=1
    )
    assert errors(reports) == ["The suite unit of cell is doubled: several jobs reported the same tests."]


def test_a_shards_junit_file_alone_does_not_pass_for_the_whole(reports, tmp_path):
    store_cell(tmp_path / "job", "cell", {"unit": [passed("a")]}, shard=(1, 2))
    assert write_reports(tmp_path / "job", partial=True).ok
    assert not write_reports(reports, sources=[str(tmp_path / "job/junit.xml")]).ok


def test_nothing_found_fails_and_so_does_one_source_that_matches_nothing(reports):
    assert not write_reports(reports).ok
    assert not merge(reports, "<testsuites/>").ok
    merge(reports, ONE_PASS)
    assert not write_reports(reports, sources=[f"{reports}/0.xml", "gone/*.xml"]).ok
    assert errors(reports) == ["No report matches gone/*.xml."]


def test_secrets_are_in_no_file_of_the_report(reports):
    masking.add_secret("hunter<2>")
    store_cell(reports, "cell", {"unit": [failed("a[hunter<2>]", "hunter<2>", rerun="x hunter<2>")]})
    secret = "hunter&lt;2>"
    (reports.parent / "in.xml").write_text(
        f'<testsuite name="{secret}"><testcase name="{secret}"><failure>{secret}</failure></testcase>'
        "</testsuite>"
    )
    assert write_reports(reports, sources=[str(reports), str(reports.parent / "in.xml")]).counts.failed == 2
    assert [path for path in reports.rglob("*") if path.is_file() and b"hunter" in path.read_bytes()] == []


def test_merges_side_by_side_leave_a_whole_report(workspace):
    program = (
        "import sys, pathlib\n"
        "from citasks.core.reports.publish import write_reports\n"
        "from tests.core.reports.stored import *\n"
        "for _ in range(5):\n"
        "    store_cell(pathlib.Path('test-reports'), sys.argv[1], {'unit': [passed(sys.argv[1])]})\n"
        "    assert write_reports(pathlib.Path('test-reports'), partial=True).ok\n"
    )
    env = {"PYTHONPATH": str(Path(__file__).parents[3])}
    children = [workspace.start(sys.executable, "-c", program, name, env=env) for name in "abc"]
    assert [child.communicate()[1] for child in children] == [""] * 3
    assert workspace.outcomes() == [(name, "passed") for name in "abc"]


RESULTS = ["", "<failure/>", "<error/>", "<skipped/>", "<failure/><error/>", "<flakyFailure/>"]
CASES = st.builds('<testcase name="{}">{}</testcase>'.format, st.sampled_from("ab"), st.sampled_from(RESULTS))
SUITES = st.recursive(
    CASES | st.just("<error/>"),
    lambda inner: st.builds(
        lambda name, failures, parts: (
            f'<testsuite name="{name}" failures="{failures}">{"".join(parts)}</testsuite>'
        ),
        st.sampled_from(["pytest", "other"]),
        st.integers(0, 2),
        st.lists(inner, max_size=4),
    ),
    max_leaves=8,
)
FILES = st.builds(
    lambda suite, end: f"<testsuites>{suite}{end}", SUITES, st.sampled_from(["</testsuites>"] * 4 + [""])
)


@given(st.lists(FILES, min_size=2, max_size=4), st.randoms())
def test_neither_order_nor_merging_in_two_steps_changes_the_counts(contents, chance):
    with tempfile.TemporaryDirectory() as name:
        folders = {key: Path(name, key) for key in ("once", "shuffled", "first", "second")}
        for folder in folders.values():
            folder.mkdir()
        once = merge(folders["once"], *contents).counts
        assert merge(folders["shuffled"], *chance.sample(contents, len(contents))).counts == once
        merge(folders["first"], *contents[1:])
        shutil.copy(folders["first"] / "junit.xml", folders["second"] / "first.xml")
        (folders["second"] / "rest.xml").write_text(contents[0])
        assert write_reports(folders["second"]).counts == once


def test_the_corpus_merges_alone_and_together_with_nothing_lost(corpus, reports):
    schema = etree.XMLSchema(file=str(corpus / "schemas/jenkins-junit-10.xsd"))
    rows = list(csv.DictReader((corpus / "junit/EXPECTED.tsv").read_text().splitlines(), delimiter="\t"))
    total = Counts()
    for row in rows:
        published = write_reports(reports, sources=[str(corpus / "junit" / row["file"])])
        total += published.counts
        tree = etree.parse(reports / "junit.xml")
        schema.assertValid(tree)
        if row["testcases"] == "malformed":
            assert not published.ok and Path(row["file"]).name in errors(reports)[-1]
            continue
        added = "@name='outside any test' or @name='unlisted failures' or @classname='citasks'"
        found = [
            len(tree.xpath(f"//testcase[not({added})][{t}]"))
            for t in ("@name", "failure", "error", "skipped")
        ]
        assert found == [int(row[key]) for key in ("testcases", "failure", "error", "skipped")], row["file"]
        source = etree.parse(corpus / "junit" / row["file"])
        records_failure = bool(source.xpath("//failure | //error | //*[@failures > 0 or @errors > 0]"))
        assert published.ok == (not records_failure and found[0] > 0), row["file"]
    assert rows and write_reports(reports, sources=[str(corpus / "junit")]).counts == total
    schema.assertValid(etree.parse(reports / "junit.xml"))


def test_a_cells_report_satisfies_the_schema(corpus, reports):
    attempt = failed("a", detail="trace", output="text")
    cases = [failed("a", attempts=(attempt,), rerun="nox"), passed("b", 12345.678, attempts=(attempt,))]
    store_cell(reports, "cell", {"unit": cases}, shard=(1, 2), finished=False)
    write_reports(reports)
    schema = etree.XMLSchema(file=str(corpus / "schemas/jenkins-junit-10.xsd"))
    for file in reports.rglob("junit.xml"):
        schema.assertValid(etree.parse(file))
