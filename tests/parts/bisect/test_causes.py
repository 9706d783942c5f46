"""Each cause, and each pair of causes, is planted in a small project and found. A seed says where."""

import datetime
import random

import pytest
import tomli

from tests.core.environment.packages import nightly, torch_files
from tests.parts.bisect.conftest import LATER, Planted, check, culprits
from tests.parts.data.test_git import commit

PYTEST = 'suites.unit.pytest = "tests -x"'


@pytest.fixture
def draw():
    return random.Random(0)


def commits(planted, count, **changes):
    """Add commits named c0, c1 and so on. Each keyword names one, and gives the files that it writes."""
    for number in range(count):
        planted.commit(f"c{number}", {"notes.txt": str(number), **changes.get(f"c{number}", {})})


BREAK = {"pkg/__init__.py": "BROKEN = True\n"}


def test_one_of_twelve_packages_with_eight_releases_each_takes_at_most_sixteen_trials(planted, draw):
    names = [f"p{letter}" for letter in "abcdefghijkl"]
    name, first = draw.choice(names), draw.randint(1, 8)
    planted.begin(check(f"v('{name}') >= {first}"), requires=names)
    for each in names:
        planted.release(each, range(1, 9))
    commits(planted, 2)
    estimate = planted.fail().bisect("--dry-run")
    assert (len(estimate["packages"]), len(estimate["commits"])) == (12, 2)
    answer = planted.bisect()
    assert culprits(answer) == [[(name, f"1.{first - 1}", f"1.{first}")]]
    assert answer["findings"][0]["paste"] == f'pin = ["{name}<1.{first}"]'
    assert answer["trials"] <= 16 and abs(estimate["trials"] - answer["trials"]) <= 4


@pytest.mark.parametrize("how", ["and", "or"])
def test_two_packages_together_or_each_by_itself(planted, draw, how):
    one, other = sorted(draw.sample("abc", 2))
    first, second = draw.randint(1, 2), draw.randint(1, 2)
    planted.begin(check(f"v('{one}') >= {first} {how} v('{other}') >= {second}"), requires="abc")
    for name in "abc":
        planted.release(name, [1, 2])
    found = [(one, f"1.{first - 1}", f"1.{first}"), (other, f"1.{second - 1}", f"1.{second}")]
    answer = planted.fail().bisect()
    assert culprits(answer) == ([found] if how == "and" else [[each] for each in found])
    assert (other in answer["findings"][-1]["paste"]) is (how == "or")
    assert one in answer["findings"][-1]["paste"]


@pytest.mark.parametrize("how", ["and", "or"])
def test_a_package_and_a_commit_together_or_each_by_itself(planted, draw, how):
    first, commit = draw.randint(1, 2), f"c{draw.randrange(3)}"
    planted.begin(check(f"v('a') >= {first} {how} pkg.BROKEN"), requires="a")
    planted.release("a", [1, 2])
    commits(planted, 3, **{commit: BREAK})
    found = [[("a", f"1.{first - 1}", f"1.{first}")], [commit]]
    assert culprits(planted.fail().bisect()) == (found if how == "and" else found[::-1])


def test_a_package_that_another_pulls_along_is_blamed_and_skipped_releases_leave_a_range(planted):
    planted.begin(check("v('b') >= 3", "assert v('b') != 2, 'another way'"), requires="ab")
    planted.release("a", [1], "b>=1.4")
    planted.release("b", [1, 2, 4])
    planted.release("b", [3], "absent")
    answer = planted.fail().bisect()
    assert culprits(answer) == [[("b", "1.1", "1.4")]]
    (finding,) = answer["findings"]
    assert finding["packages"][0]["skipped"] == ["1.2", "1.3"] and finding["paste"] == 'pin = ["b<=1.1"]'


@pytest.mark.parametrize("how", ["tied", "new"])
def test_a_release_is_not_blamed_for_a_later_one_of_what_it_needs(planted, how):
    planted.begin(check("v('a') and v('b') >= 3"), requires="a")
    if how == "tied":
        planted.index.add("a", "1.0", "b<1.1")
        planted.index.add("b", "1.0")
    planted.release("a", [1], "b>=1.1")
    planted.release("b", [1, 2, 3, 4])
    assert culprits(planted.fail().bisect()) == [[("b", "1.2", "1.3")]]


def test_a_commit_is_not_blamed_for_a_later_release_of_what_it_adds(planted):
    planted.begin(check("False"))
    planted.release("b", [1])
    planted.commit("Use b", {**check("v('b') > 1"), "METADATA": "Requires-Dist: b\n"})
    planted.index.add("b", "1.2", date="2022-01-01")
    assert culprits(planted.fail().bisect()) == [[("b", "1.1", "1.2")]]


def test_a_release_that_a_commit_has_adapted_to_is_not_blamed(planted):
    planted.begin(check("v('a') or pkg.BROKEN"), requires="a")
    planted.release("a", [1])
    commits(planted, 2, c0=check("pkg.BROKEN"), c1=BREAK)
    assert culprits(planted.fail().bisect()) == [["c1"]]


def test_a_post_release_is_found_and_a_pin_that_the_project_rules_out_is_not_offered(planted):
    planted.begin(check("__import__('a').__version__ != '1.0'"), requires="a")
    planted.release("a", ["0.post1", 1])
    planted.commit("Raise the bound", {"METADATA": "Requires-Dist: a>=1.1\n"})
    answer = planted.fail().bisect()
    assert culprits(answer) == [[("a", "1.0", "1.0.post1")]]
    (finding,) = answer["findings"]
    assert "rule out a<=1.0" in finding["text"] and "known-failures" in finding["paste"]


def test_an_index_that_hides_the_good_version_does_not_make_a_bystander_the_culprit(planted):
    planted.begin(check("v('b') >= 2"), requires="ab")
    planted.nox().expect(0)
    planted.index.unlisted.add("b-1.0-py3-none-any.whl")
    planted.release("a", [1])
    planted.release("b", [1, 2])
    assert culprits(planted.fail().bisect(good="")) == [[("b", "1.1", "1.2")]]


def test_a_release_that_no_longer_brings_a_package(planted):
    planted.begin({"check.py": "import b"}, requires="a")
    planted.index.add("b", "1.0")
    planted.index.add("a", "1.1", "b")
    planted.release("a", [2, 3])
    assert culprits(planted.fail().bisect()) == [[("a", "1.1", "1.2"), ("b", "1.0", "")]]


def test_the_nightly_is_found_with_its_companion_and_its_two_commits(planted, draw):
    days, first = [nightly("2.9.0", ago) for ago in range(5, -1, -1)], draw.randint(1, 5)
    for number, version in enumerate(days):
        files = torch_files(f"{version}+cpu")
        files["torch/version.py"] += f"git_version = 'abc{number}'\n"
        planted.index.add("torch", f"{version}+cpu", at="whl", files=files)
        planted.index.add(
            "torchvision", f"{version.replace('2.9', '0.24')}+cpu", f"torch=={version}", at="whl"
        )
    toml = f"""
        torch-index = "{planted.index.url("whl")}"
        install = ["torchvision"]
        matrix = [{{ torch = "nightly", cuda = "cpu" }}]
        suites.unit.command = "python check.py"
    """
    planted.begin(check(f"__import__('torch').__version__ >= '{days[first]}'"), toml)
    answer = planted.fail().bisect(good=str(datetime.date.today() - datetime.timedelta(5)))
    assert culprits(answer) == [[("torch", f"{days[first - 1]}+cpu", f"{days[first]}+cpu")]]
    (finding,) = answer["findings"]
    assert f"abc{first - 1}...abc{first}" in finding["text"] and "torchvision" in finding["text"]
    assert "known-failures" in finding["paste"]


def test_a_crash_is_traced_into_a_merge_past_commits_that_lack_the_test(planted, draw):
    crash = "import os, pkg\ndef test_it():\n    if pkg.BROKEN: os.kill(os.getpid(), 11)"
    good = planted.begin({"tests/test_old.py": "def test_old(): pass"}, PYTEST)
    planted.commit("Add the test", {"tests/test_it.py": crash})
    planted.git("switch", "-c", "topic")
    commits(planted, 3, **{(culprit := f"c{draw.randrange(3)}"): BREAK})
    planted.git("switch", "main")
    planted.git("merge", "--no-ff", "-m", "Merge", "topic")
    answer = planted.fail().bisect(good=good)
    assert culprits(answer) == [[culprit]] and "SIGSEGV" in answer["message"]
    assert "it lacks the test" in answer["progress"]


def test_a_failed_import_with_a_commit_that_cannot_be_built_leaves_a_range(planted):
    good = planted.begin({"tests/test_it.py": "from pkg import BROKEN\ndef test_it(): pass"}, PYTEST)
    backend = (planted.root / "backend.py").read_text()
    commits(
        planted, 3, c1={"backend.py": "raise SystemExit"}, c2={"backend.py": backend, "pkg/__init__.py": ""}
    )
    answer = planted.fail().bisect(good=good)
    assert culprits(answer) == [["c1", "c2"]] and answer["findings"][0]["paste"] == ""


def test_a_curve_is_traced_to_changes_that_are_not_committed(planted):
    train = "import pkg; open('loss.csv', 'w').write(f'step,loss\\n1,{1 + pkg.BROKEN}\\n')"
    toml = 'suites.fit = { command = "python fit.py", curve = { actual = "loss.csv", baseline = "old.csv" } }'
    planted.begin({"fit.py": train, "old.csv": "step,loss\n1,1\n"}, toml)
    planted.write(BREAK)
    answer = planted.fail().bisect(good="HEAD")
    assert culprits(answer) == [["the changes that are not committed"]]
    assert 'test = "curve::fit::loss"' in answer["findings"][0]["paste"]


def test_an_environment_that_fails_its_proof(planted):
    planted.begin(check("False"), 'imports = ["a"]\nsuites.unit.command = "python check.py"', requires="a")
    planted.release("a", [1])
    planted.release("a", [2, 3], files={"a/__init__.py": "raise OSError('no library')"})
    assert culprits(planted.fail().bisect()) == [[("a", "1.1", "1.2")]]


def require_tools(planted, statement, *tools):
    """Make the build require these tools, and run a statement before it packs the wheel."""
    for tool in tools:
        planted.index.add(tool, "1.0")
    settings = (planted.root / "pyproject.toml").read_text()
    backend = (planted.root / "backend.py").read_text() + f"\nimport tool\n{statement}\n"
    files = {
        "pyproject.toml": settings.replace("requires = []", f"requires = {[*tools]}"),
        "backend.py": backend,
    }
    planted.commit("Build with tools", files, date="2020-03-01")


@pytest.mark.parametrize(
    "statement",
    ["raise SystemExit('ValueError: planted')", "open('pkg/__init__.py', 'w').write('BROKEN = True')"],
    ids=["no wheel", "a wrong wheel"],
)
def test_a_build_tool_is_found_and_its_limit_mends_the_cell(planted, statement):
    planted.begin(check("pkg.BROKEN"), requires="a")
    require_tools(planted, f"if tool.__version__ >= '1.2': {statement}", "bystander", "tool")
    planted.release("bystander", [1])
    planted.release("tool", [1, 2, 3])
    answer = planted.fail().bisect()
    assert culprits(answer) == [[("tool", "1.1", "1.2")]]
    settings = (planted.root / "pyproject.toml").read_text()
    planted.configure(f"{settings}[tool.uv]\n{answer['findings'][0]['paste']}\n")
    planted.nox().expect(0)


def test_a_tool_of_a_build_without_isolation_is_found(planted):
    planted.begin(check("False"), 'build-isolation = false\nsuites.unit.command = "python check.py"', "a")
    require_tools(
        planted, "if tool.__version__ >= '1.2': raise SystemExit('planted')", "setuptools", "wheel", "tool"
    )
    planted.release("tool", [1, 2, 3])
    assert culprits(planted.fail().bisect()) == [[("tool", "1.1", "1.2")]]


def test_a_commit_that_breaks_the_build_is_found(planted):
    planted.begin(check("False"), requires="a")
    commits(planted, 3, c1={"backend.py": "raise SystemExit('planted')"})
    assert culprits(planted.fail().bisect()) == [["c1"]]


def test_two_tests_that_pollute_only_together_also_with_a_new_package(planted, draw):
    polluters = sorted(draw.sample(range(6), 2))
    tests = "".join(f"def test_{n}(): os.environ['P{n}'] = '1'\n" for n in range(6))
    is_polluted = " and ".join(f"'P{n}' in os.environ" for n in polluters)
    victim = f"import os, a\ndef test_it(): assert not ({is_polluted} and a.__version__ > '1.0')"
    planted.begin({"tests/test_a.py": f"import os\n{tests}", "tests/test_b.py": victim}, PYTEST, requires="a")
    planted.release("a", [1])
    (finding,) = planted.fail().bisect()["findings"]
    assert (finding["cause"], finding["imports"]) == ("order", [])
    assert finding["tests"] == [f"tests/test_a.py::test_{n}" for n in polluters]


def test_the_import_of_a_later_file_pollutes(planted):
    files = {
        "tests/test_a.py": "import os\ndef test_it(): assert 'P' not in os.environ",
        "tests/test_b.py": "import os\nos.environ['P'] = '1'\ndef test_other(): pass",
    }
    planted.begin(files, PYTEST)
    (finding,) = planted.fail().bisect(good="")["findings"]
    assert (finding["tests"], finding["imports"]) == ([], ["tests/test_b.py"])


COUNTED = """
with open(os.environ["OUTSIDE"] + "/runs", "a") as file:
    run = file.tell()
    file.write(".")
"""


def test_a_flaky_test_gets_its_rate_and_no_package_or_commit_is_blamed(planted):
    planted.begin(check("run % 2 == 0", COUNTED), requires="a")
    planted.release("a", [1])
    commits(planted, 1)
    (finding,) = planted.fail().bisect()["findings"]
    assert (finding["cause"], finding["rate"], finding["runs"]) == ("flaky", 0.5, 4)


def test_one_trial_that_gives_the_wrong_result_never_gives_a_wrong_answer(planted, draw):
    first, wrong_run = draw.randint(1, 4), draw.randint(3, 5)
    planted.begin(check(f"(v('a') >= {first}) != (run == {wrong_run})", COUNTED), requires="a")
    for minor in range(1, 5):
        planted.index.add("a", f"1.{minor}", date=LATER)
    answer = planted.fail().bisect(code=1 if wrong_run == 3 else 0)
    assert culprits(answer) in (["flaky"], ["unknown"])


def test_the_good_day_holds_for_a_package_that_uv_exempts_from_its_cutoff(planted):
    settings = """
        exclude-newer = "7 days"
        exclude-newer-package.a = false
    """
    planted.begin({**check("__import__('a').__version__ != '1.0'"), "uv.toml": settings}, requires="a")
    planted.release("a", [1])
    assert culprits(planted.fail().bisect()) == [[("a", "1.0", "1.1")]]


@pytest.mark.parametrize("place", ["uv.toml", "../../uv.toml"], ids=["ignored", "above the repository"])
def test_trials_follow_a_uv_toml_that_git_does_not_hold(planted, tmp_path, place):
    planted = Planted(tmp_path / "team", planted.index)
    planted.write({".git/info/exclude": "uv.toml", place: f'index-url = "{planted.index.url("private")}"'})
    planted.index.add("a", "1.0", at="private")
    planted.begin(check("v('a') >= 1"), 'install = ["a"]\nsuites.unit.command = "python check.py"')
    planted.release("a", [1], at="private")
    assert culprits(planted.fail().bisect()) == [[("a", "1.0", "1.1")]]


def test_a_package_of_the_matrix_is_held_back_by_its_axis(planted):
    toml = 'suites.unit.command = "python check.py"\nmatrix.packages.a = "latest"'
    planted.begin(check("v('a') >= 2"), toml, requires="a")
    planted.release("a", [1, 2, 3])
    answer = planted.fail().bisect()
    assert culprits(answer) == [[("a", "1.1", "1.2")]]
    assert tomli.loads(answer["findings"][0]["paste"]) == {"packages": {"a": "1.1"}}


def test_another_repository_stays_at_the_commit_that_failed(planted, tmp_path):
    upstream = tmp_path / "upstream"
    commit(upstream, {"requirements.txt": "", "check.py": "import pkg\nassert not pkg.BROKEN"})
    planted.begin(
        {".gitignore": "test-reports\n.nox\n__pycache__\nplugin\n"},
        """
        data.plugin = { git = "../upstream", into = "plugin" }
        suites.unit.command = "python {data.plugin}/check.py"
        suites.unit.requirements = ["{data.plugin}/requirements.txt"]
        """,
    )
    commits(planted, 2, c0=BREAK)
    planted.fail()
    commit(upstream, {"check.py": ""})
    assert culprits(planted.bisect()) == [["c0"]]
