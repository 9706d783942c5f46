"""`bisect` finds its two ends, leaves the checkout alone, goes on where it stopped, and reports."""

import json
import shutil
import signal
from pathlib import Path

from citasks.core.base import files
from citasks.parts.bisect.clone import Clone
from tests.parts.bisect.conftest import GOOD_DAY, check, culprits
from tests.workspace import BIN, finish, wait_until

HANG = """
outside = os.environ["OUTSIDE"]
if v("a") == 1 and os.path.exists(outside + "/hang"):
    open(outside + "/began", "w").close()
    __import__("time").sleep(600)
"""


def contents(*folders):
    paths = (path for folder in folders for path in folder.rglob("*") if path.is_file())
    return {path: path.read_bytes() for path in paths if "bisection-" not in path.name}


def test_a_red_nightly_is_explained_from_the_history_in_spite_of_interrupts(planted, tmp_path):
    planted.env["CITASKS_HISTORY"] = str(tmp_path / "history")
    planted.begin(check("v('a') >= 2", HANG), requires="a")
    planted.nox().expect(0)
    assert "has no failure to bisect" in planted.invoke("bisect").expect(2).stderr
    shutil.copytree(reports := planted.root / "test-reports", tmp_path / "green")
    planted.release("a", [1, 2])
    planted.fail()
    kept = [planted.root / ".git", tmp_path / "history", next(reports.glob("py*"))]
    before, environments = contents(*kept), set((tmp_path / "cache").glob("[ew]*/*"))
    assert planted.bisect("--dry-run", good=str(tmp_path / "green"))["packages"] == {"a": ["1.0", "1.2"]}
    assert "no git ref and no date" in planted.invoke("bisect", "--good", "mian").expect(2).stderr

    (tmp_path / "hang").touch()
    child = planted.start(BIN / "invoke", "bisect", "--repeats=2")
    wait_until((tmp_path / "began").exists)
    child.send_signal(signal.SIGINT)
    assert "trial 2:" in finish(child).expect(130).stdout
    late = planted.bisect("--max-minutes=0.02", code=1, good="")
    assert "The time ran out" in late["findings"][0]["text"]
    (tmp_path / "hang").unlink()
    github = {"GITHUB_ACTIONS": "true", "GITHUB_STEP_SUMMARY": str(tmp_path / "summary.md")}
    said = planted.invoke("bisect", "--repeats=2", env=github).expect(0).stdout
    assert "Going on after 2 trials" in said and "trial 2:" not in said
    assert 'pin = ["a<1.2"]' in said and 'pin = ["a<1.2"]' in (tmp_path / "summary.md").read_text()

    assert contents(*kept) == before and planted.git("status", "--porcelain") == ""
    assert set((tmp_path / "cache").glob("[ew]*/*")) == environments
    assert not [path for path in (tmp_path / "cache").glob("bisections/*") if path.is_dir()]
    for _ in ("as bisect left them", "merged again"):
        (answer,) = json.loads((reports / "summary.json").read_text())["bisections"]
        assert culprits(answer) == [[("a", "1.1", "1.2")]]
        assert "a&lt;1.2" in (reports / "index.html").read_text()
        planted.invoke("merge-reports").expect(1)

    project = planted.root / "pyproject.toml"
    project.write_text(project.read_text() + answer["findings"][0]["paste"])
    planted.nox().expect(0)
    assert json.loads((reports / "summary.json").read_text())["bisections"] == []


def test_what_cannot_be_explained_is_unknown(planted):
    planted.begin(check("'OUTAGE' in os.environ"))
    assert "There is no report" in planted.invoke("bisect").expect(2).stderr
    planted.nox(env={"OUTAGE": "1"}).expect(1)
    assert "It passed 4 times here" in planted.bisect(code=1)["findings"][0]["text"]
    planted.env["OUTAGE"] = "1"
    assert "no run in which it passed" in planted.bisect(code=1, good="")["findings"][0]["text"]
    planted.commit("Harmless", {"notes.txt": ""})
    planted.fail()
    assert "fails on the good sources and packages too" in planted.bisect(code=1)["findings"][0]["text"]


def test_a_good_end_does_not_get_the_changes_of_the_bad_one(planted, tmp_path):
    planted.configure('[tool.citasks.suites.unit]\ncommand = "python check.py"')
    planted.commit("Begin", check("pkg.BROKEN"), date="2020-02-01")
    planted.nox("--", "--editable").expect(0)
    shutil.copytree(planted.root / "test-reports", tmp_path / "green")
    planted.write({"pkg/__init__.py": "BROKEN = True\n"})
    planted.nox("--", "--editable").expect(1)
    previews = [planted.bisect("--dry-run", good=good) for good in (GOOD_DAY, str(tmp_path / "green"))]
    assert [len(each["commits"]) for each in previews] == [1, 1]


def test_the_clone_has_the_edits_and_the_submodules_and_a_plain_folder_will_do(planted, tmp_path):
    planted.begin({"gone.txt": "old"})
    planted.git("clone", ".", tmp_path / "other")
    planted.git("submodule", "add", tmp_path / "other", "third")
    head = planted.commit("Add a submodule")
    clone = Clone(planted.root, tmp_path / "clone")
    planted.write({"data/big.bin": "", "test-reports/a": ""})
    assert clone.snapshot(["data"]) == head
    planted.write({"new é.py": "1", "pkg/__init__.py": "2"})
    (planted.root / "gone.txt").unlink()
    clone.check_out(edited := clone.snapshot(["data"]))
    assert edited == Clone(planted.root, tmp_path / "again").snapshot(["data"])
    found = {str(path.relative_to(clone.folder)) for path in contents(clone.folder)}
    assert {"new é.py", "third/gone.txt"} <= found and not {"gone.txt", "data/big.bin"} & found
    assert (clone.folder / "pkg/__init__.py").read_text() == "2"

    planted.commit("Edit")
    planted.git("config", "uploadpack.allowFilter", "true")
    planted.git("clone", "--filter=blob:none", planted.root.as_uri(), tmp_path / "partial")
    Clone(tmp_path / "partial", tmp_path / "of-partial").check_out(head)
    assert (tmp_path / "of-partial/gone.txt").exists()

    files.write_text(tmp_path / "plain/a/b.py", "3")
    plain = Clone(tmp_path / "plain", tmp_path / "of-plain")
    plain.check_out(plain.snapshot([]))
    assert Path(plain.folder, "a/b.py").read_text() == "3" and not (tmp_path / "plain/.git").exists()
