import json
import xml.etree.ElementTree as ET

import pytest

TESTS = """
    import os, pytest
    @pytest.mark.skipif("LACKS" in os.environ, reason="no <extra>")
    @pytest.mark.parametrize("number", range(4))
    def test_extra(number): pass
    @pytest.mark.parametrize("number", range(2))
    def test_plain(number): pass
    @pytest.mark.xfail
    def test_expected(): assert False
    def test_known(): assert "LACKS" not in os.environ
"""
MODULE = """
    import os, pytest
    if "LACKS" in os.environ:
        pytest.skip("no pandas", allow_module_level=True)
    def test_frame(): pass
"""
KNOWN = '\n[tool.citasks]\nknown-failures = [{ test = "test_known", reason = "later", until = 2999-01-01 }]'
LACKING = {"LACKS": "1"}


def define(suite, keys):
    return suite.define(TESTS, keys + KNOWN, {"tests/test_frames.py": MODULE})


def read_summary(suite):
    return json.loads((suite.root / "test-reports/summary.json").read_text())


def test_a_run_ends_with_its_reasons_for_skipping_and_its_new_skips(suite):
    assert "Reasons for skipping" not in define(suite, "max-skipped = 5").run().expect(0).stdout
    markdown = suite.root / "step.md"
    on_github = {"GITHUB_ACTIONS": "true", "GITHUB_STEP_SUMMARY": str(markdown)}
    log = " ".join(suite.run(env=LACKING | on_github).expect(0).stdout.split())
    assert "4 no <extra> 1 no pandas (a whole module)" in log
    assert "s now skips 5 tests that passed in its last green run" in log
    assert "tests/test_frames.py::test_frame: no pandas" in log
    assert "| 4 | no &#60;extra&#62; |" in markdown.read_text()
    assert "now skips 5 tests" in markdown.read_text()

    merged = " ".join(suite.workspace.invoke("merge-reports").expect(0).stdout.split())
    assert "2 passed, 6 skipped, 1 known" in merged
    assert "4 no <extra>" in merged
    assert "now skips 5 tests" in merged
    summary = read_summary(suite)
    assert [summary["counts"][key] for key in ("total", "skipped", "known")] == [9, 6, 1]
    assert [reason["count"] for reason in summary["skip_reasons"]] == [4, 1]
    assert [skips["count"] for skips in summary["new_skips"]] == [5]
    junit = ET.parse(suite.root / "test-reports/junit.xml")
    assert junit.find("testsuite").get("skipped") == str(len(junit.findall(".//skipped"))) == "7"


@pytest.mark.parametrize("keys", ["", "workers = 2", "isolate = true"])
def test_a_suite_fails_past_its_limit_of_skips_also_when_resumed(suite, keys):
    define(suite, f"{keys}\nmax-skipped = 4").run(env=LACKING).expect(1)
    assert "has 5 skips, and `max-skipped` is 4" in suite.text("max-skipped")
    suite.run("--", "--resume-report", "test-reports", env=LACKING).expect(1)
    assert "has 5 skips" in suite.text("max-skipped")


def test_the_merge_adds_up_the_skips_of_shards(suite):
    define(suite, "max-skipped = 4")
    for variables, code in [({}, 0), (LACKING, 1), (LACKING, 1)]:
        for shard in ("1/2", "2/2"):
            suite.run("--shard", shard, env=variables).expect(0)
        merged = suite.workspace.invoke("merge-reports").expect(code)
    assert "have 5 skips in s, and `max-skipped` is 4" in merged.text
    # The second run was not green, so the third is still compared with the first.
    assert [skips["count"] for skips in read_summary(suite)["new_skips"]] == [5]
