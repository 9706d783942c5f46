"""What tests record reaches the merged report and the suite's own JUnit file, from every process."""

from xml.etree import ElementTree

import pytest

MERGED = "test-reports/junit.xml"
OWN = 'pytest = "tests --junitxml=own.xml --junit-prefix=gpu -o junit_suite_name=ours{}"'
TESTS = """
    import os, pytest
    def test_a(record_property, record_testsuite_property):
        record_property("top1", 0.93)
        record_testsuite_property("data", "r1")
    def test_between():
        if os.getenv("CRASH"):
            os._exit(1)
    def test_b(record_property, record_testsuite_property):
        record_property("text", "<a & b>")
        record_testsuite_property("data", "r1")
        record_testsuite_property("model", "large")
"""


def read_properties(element):
    return [(entry.get("name"), entry.get("value")) for entry in element.findall("properties/property")]


def read_recorded(suite):
    (merged,) = ElementTree.parse(suite.root / MERGED).iter("testsuite")
    return [(name, value) for name, value in read_properties(merged) if not name.startswith("citasks.")]


@pytest.mark.parametrize(
    ("keys", "options"),
    [
        ("env.CRASH = '1'", ""),
        ("isolate = true\nworkers = 2", ""),
        ("isolate = true\nstart = 'fresh'", ""),
        ("ranks = 2", ""),
        ("workers = 2\nenv.CRASH = '1'", ""),
        ("", " -p xdist.plugin -n 2"),
    ],
    ids=["crash", "forked", "fresh", "ranks", "workers", "xdist"],
)
def test_both_reports_have_every_processs_properties(suite, keys, options):
    suite.define(TESTS, keys, base=OWN.format(options)).run().expect(int("CRASH" in keys))
    assert "[property] top1=0.93\n" in suite.text("test_a")
    assert "[property] text=<a & b>\n" in suite.text("test_b")
    assert sorted(read_recorded(suite)) == [("data", "r1"), ("model", "large")]

    (own,) = ElementTree.parse(suite.root / "own.xml").iter("testsuite")
    assert own.get("name") == "ours"
    assert sorted(read_properties(own)) == [("data", "r1"), ("model", "large")]
    assert {case.get("classname") for case in own.iter("testcase")} == {"gpu.tests.test_it"}
    assert {case.get("name"): read_properties(case) for case in own.iter("testcase")} == {
        "test_a": [("top1", "0.93")],
        "test_between": [],
        "test_b": [("text", "<a & b>")],
    }


def test_each_try_keeps_its_properties(suite, kind):
    tests = """
        import os
        def test_it(record_property, record_testsuite_property):
            number = 2 if os.path.exists("tried") else 1
            open("tried", "w").close()
            record_property("try", number)
            record_testsuite_property("tried", number)
            assert number == 2
    """
    suite.define(tests, kind + "retries = 1").run().expect(0)
    (case,) = suite.workspace.cases()
    assert case.findtext("flakyFailure/system-out") == "[property] try=1\n"
    assert case.findtext("system-out") == "[property] try=2\n"
    assert read_recorded(suite) == [("tried", "1"), ("tried", "2")]


def test_each_rank_adds_its_properties(suite):
    tests = "import os\ndef test_it(record_property): record_property('rank', os.environ['RANK'])"
    suite.define(tests, "ranks = 2").run().expect(0)
    assert "[property] rank=0\n[property] rank=1\n" in suite.text("test_it")


def test_a_property_that_a_hook_gives_to_pytests_file_is_kept(suite):
    conftest = """
        from _pytest.junitxml import xml_key
        def pytest_sessionstart(session):
            session.config.stash[xml_key].add_global_property("driver", "550")
    """
    suite.define(TESTS, "isolate = true", {"tests/conftest.py": conftest}, OWN.format("")).run().expect(0)
    own = ElementTree.parse(suite.root / "own.xml").find("testsuite")
    assert read_properties(own).count(("driver", "550")) == 1


def test_properties_are_masked_text_and_cannot_pass_for_ours(suite):
    secret = "hf_QWERTYuiopASDFGHjkl0123456789"
    tests = """
        import os
        class Mute:
            def __str__(self): raise RuntimeError
        def test_it(record_property, record_testsuite_property):
            record_property(os.environ["TOKEN"], os.environ["TOKEN"] + "\\0")
            record_property("mute", Mute())
            record_testsuite_property("citasks.partial", os.environ["TOKEN"])
    """
    keys = 'isolate = true\n[tool.citasks]\nsecrets = ["TOKEN"]'
    suite.define(tests, keys).run(env={"TOKEN": secret}).expect(0)
    assert "[property] ***=***\\x00\n[property] unreadable=('mute'" in suite.text("test_it")
    assert read_recorded(suite) == [("recorded.citasks.partial", "***")]
    reports = (suite.root / "test-reports").rglob("*")
    assert not [file for file in reports if file.is_file() and secret.encode() in file.read_bytes()]
