"""A pipeline's jobs, each with a copy of the history that only the last job saves."""

import json
import shutil

from tests.workspace import PYTHON

TESTS = """
    import os, time
    def test_a(): time.sleep(0.3)
    def test_b(): pass
    def test_c(): assert not os.environ.get("BROKEN")
    def test_d(): pass
"""


def test_the_last_job_records_the_shards_and_they_split_alike_whatever_their_caches(workspace, tmp_path):
    workspace.configure("[tool.citasks.suites.unit]\npytest = 'tests'")
    workspace.write({"tests/test_it.py": TESTS})
    saved, reports, step = tmp_path / "saved", workspace.root / "test-reports", tmp_path / "step.md"
    workspace.env |= {"GITHUB_ACTIONS": "true", "GITHUB_STEP_SUMMARY": str(step)}

    def pipeline(run, plan=None, **env):
        env |= {"GITHUB_RUN_ID": run}
        printed = ""
        for shard in (1, 2):
            shutil.rmtree(reports, ignore_errors=True)
            own = tmp_path / f"history-{run}-{shard}"
            if plan:
                shutil.copytree(plan, reports)
            if saved.exists() and shard == 2:  # the other job's cache was lost
                shutil.copytree(saved, own)
            printed += workspace.nox(
                "--", f"--shard={shard}/2", env=env | {"CITASKS_HISTORY": str(own)}
            ).stdout
            shutil.move(reports, tmp_path / f"run-{run}" / str(shard))
        merge = ("merge-reports", "--expect-all", "--source", tmp_path / f"run-{run}")
        return printed, lambda: workspace.invoke(*merge, env=env | {"CITASKS_HISTORY": str(saved)})

    _, merge = pipeline("1")
    merge().expect(0)
    env = {"GITHUB_RUN_ID": "2", "CITASKS_HISTORY": str(saved)}
    workspace.invoke("matrix", "--shards", "2", "--share-durations", env=env).expect(0)
    (tmp_path / "plan").mkdir()
    shutil.copy(reports / "split.json", tmp_path / "plan")

    printed, merge = pipeline("2", tmp_path / "plan", BROKEN="1")
    first = tmp_path / f"run-2/1/py{PYTHON}-shard-1-of-2/unit/junit.xml"
    assert workspace.outcomes(first) == [("test_a", "passed")]
    nothing = "No package has changed since the last green run of unit, run 1 ("
    assert "\n  new: it did not fail in run 1 (" in printed and nothing in printed
    assert "new: it did not fail in run 1 (" in step.read_text()
    for _ in range(2):
        merged = merge().expect(1).stdout
        assert len(list(saved.glob("runs/*.zip"))) == 4
    assert "\n  1 new\n" in merged and f"py{PYTHON}: {nothing}" in merged
    (failure,) = json.loads((reports / "summary.json").read_text())["failures"]
    assert (failure["name"], failure["history"]["new"]) == ("test_c", True)
    assert '"history":{"new":true' in (reports / "index.html").read_text()
