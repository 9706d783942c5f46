import shlex
import shutil
import signal
import sys

import pytest

from tests.parts.remote.lost import HANGS, errors
from tests.workspace import PYTHON, finish, wait_until

QUICK = "".join(f"def test_{name}(): pass\n" for name in "abcde")


def configure(workspace, tests, slurm="", variants=()):
    workspace.write({"test_it.py": tests})
    workspace.configure(f"""
        [tool.citasks.slurm]
        {slurm}
        [tool.citasks.suites.unit]
        pytest = ["test_it.py"]
        [[tool.citasks.matrix]]
        {f"variant = {list(variants)}" if variants else ""}
    """)


def start(workspace, *options):
    return workspace.start(sys.executable, "-m", "invoke", "submit-slurm", *options)


def hanging_job(workspace):
    began = workspace.root / "began"
    wait_until(lambda: began.exists() and began.read_text())
    return began.read_text()


def test_two_cells_in_two_shards_give_one_report_with_every_test_once(workspace, cluster):
    configure(workspace, QUICK, 'partition = "main"\ntime = "10"', variants=["one", "two"])
    ran = workspace.invoke("submit-slurm", "--shards=2", env={"SQUEUE_PARTITION": "closed"}).expect(0)
    assert sorted((case.get("classname"), case.get("name")) for case in workspace.cases()) == [
        (f"py{PYTHON}-{variant}.unit.test_it", f"test_{name}")
        for variant in ("one", "two")
        for name in "abcde"
    ]
    assert {outcome for _, outcome in workspace.outcomes()} == {"passed"}
    assert f"py{PYTHON}-two-2of2  COMPLETED" in ran.stdout
    assert len(list(workspace.root.glob("test-reports/*/slurm.log"))) == 4


def test_a_profile_gives_the_cells_the_shards_and_the_checks(workspace, cluster):
    more = """
        venv = false
        [tool.citasks.checks.lint]
        command = "false"
        [tool.citasks.profiles.nightly]
        cells = ["*-two"]
        shards = 2
        checks = true
    """
    configure(workspace, QUICK, more, variants=["one", "two"])
    workspace.invoke("submit-slurm", "--profile=nightly").expect(1)
    assert workspace.outcomes() == [("lint", "failure"), *((f"test_{name}", "passed") for name in "abcde")]
    assert len(list(workspace.root.glob("test-reports/*two*/slurm.log"))) == 2
    ran = workspace.invoke("submit-slurm", "--profile=nightly", "--shards=3").expect(2)
    assert "--shards 3 differs from the profile nightly" in ran.stderr


def test_a_failed_test_is_a_failure_and_not_a_lost_job(workspace, cluster):
    configure(workspace, "def test_fails(): assert False\n", "venv = false")
    workspace.invoke("submit-slurm").expect(1)
    assert workspace.outcomes() == [("test_fails", "failure")]


def test_a_job_decides_whether_its_arguments_narrow_it(workspace, cluster):
    configure(workspace, "def test_good(): pass\ndef test_fails(): assert False\n", "venv = false")
    workspace.invoke("submit-slurm", "--", "-v").expect(1)
    workspace.invoke("submit-slurm", "--", "-k", "good").expect(0)
    assert workspace.outcomes() == [("test_fails", "failure"), ("test_good", "passed")]
    assert workspace.outcomes("test-reports/narrowed/junit.xml") == [("test_good", "passed")]
    assert len(list(workspace.root.glob("test-reports/*/slurm.log"))) == 2


@pytest.mark.parametrize(
    ("accident", "message"),
    [
        ("scancel {job}", "was cancelled"),
        ("scancel --full --signal=KILL {job}", "before its cell finished"),
    ],
)
def test_a_lost_job_is_an_error_beside_what_it_had_run(workspace, cluster, accident, message):
    configure(workspace, HANGS, "venv = false")
    child = start(workspace)
    cluster(*accident.format(job=hanging_job(workspace)).split())
    finish(child, 60).expect(1)
    assert message in errors(workspace)
    assert {("test_a", "passed"), (f"py{PYTHON}", "error")} <= set(workspace.outcomes())


def test_a_requeued_job_runs_only_what_it_had_not_passed(workspace, cluster):
    tests = """
        import os, pathlib, time
        def test_a():
            with open("ran", "a") as log: log.write("a")
        def test_hangs():
            if "SLURM_RESTART_COUNT" not in os.environ:
                pathlib.Path("began").write_text(os.environ["SLURM_JOB_ID"])
                time.sleep(600)
    """
    configure(workspace, tests, "venv = false")
    child = start(workspace)
    job = hanging_job(workspace)
    cluster("scontrol", "requeue", job)
    wait_until(lambda: cluster.tasks("pending") and not cluster.tasks("running,completing"))
    cluster("scontrol", "update", f"JobId={job}", "StartTime=now+2")  # Slurm would wait two minutes
    finish(child, 90).expect(0)
    assert workspace.outcomes() == [("test_a", "passed"), ("test_hangs", "passed")]
    assert (workspace.root / "ran").read_text() == "aa"
    (log,) = workspace.root.glob("test-reports/*/slurm.log")
    assert log.read_text().count("==> environment") == 2 and "its tests share a process" in log.read_text()
    workspace.invoke("submit-slurm", "--", "--resume-report", "test-reports").expect(0)
    assert "in which the suite passed: 2 passed" in log.read_text()


def test_a_job_that_loses_its_node_is_an_error(workspace, cluster):
    workspace.write({"waits": "#!/bin/sh\necho $SLURM_JOB_ID > began\nexec sleep 600\n"})
    (workspace.root / "waits").chmod(0o755)
    configure(workspace, "", 'python = "./waits"\noptions = ["--no-requeue"]')
    child = start(workspace)
    hanging_job(workspace)
    cluster("scontrol", "update", "NodeName=one", "State=DOWN", "Reason=test")
    try:
        finish(child, 60).expect(1)
    finally:
        cluster("scontrol", "update", "NodeName=one", "State=RESUME")
    assert "lost its node" in errors(workspace)


def test_ctrl_c_cancels_the_running_and_the_waiting_jobs(workspace, cluster):
    configure(workspace, HANGS, "venv = false\nat-once = 1", variants=["one", "two"])
    child = start(workspace)
    hanging_job(workspace)
    assert len(cluster.tasks("pending")) == 1
    child.send_signal(signal.SIGINT)
    finish(child, 30).expect(130)
    assert not cluster.tasks("pending,running")
    assert {(f"py{PYTHON}-one", "error"), (f"py{PYTHON}-two", "error")} <= set(workspace.outcomes())


def test_jobs_that_never_started_are_errors_although_squeue_failed_once(workspace, cluster):
    """A restarting controller is stood in for by a squeue that fails at first."""
    workspace.stand_in(
        "squeue",
        f"""
        import os, sys
        if not os.path.exists("asked"):
            open("asked", "w").close()
            sys.exit("slurm_load_jobs error: Socket timed out on send/recv operation")
        os.execv({shutil.which("squeue")!r}, sys.argv)
        """,
    )
    configure(workspace, QUICK, 'partition = "closed"')
    child = start(workspace, "--shards=2")
    wait_until((workspace.root / "asked").exists)
    cluster.empty()
    assert "Trying again" in finish(child, 60).expect(1).stderr
    assert workspace.outcomes() == [(f"py{PYTHON}-1of2", "error"), (f"py{PYTHON}-2of2", "error")]
    assert errors(workspace).count("It left no log") == 2


def test_a_job_that_cannot_start_python_shows_its_log(workspace, cluster):
    configure(workspace, QUICK, 'python = "/not/shared/python"')
    workspace.invoke("submit-slurm").expect(1)
    assert "/not/shared/python: not found" in errors(workspace)


def test_a_refused_submission_gives_slurms_reason(workspace, cluster):
    configure(workspace, QUICK, 'partition = "absent"')
    assert "invalid partition" in workspace.invoke("submit-slurm").expect(1).stderr
    assert workspace.outcomes() == [(f"py{PYTHON}", "error")]


def test_a_dry_run_shows_the_array_and_writes_nothing(workspace):
    keys = """
        partition = "gpu"
        gpus = 2
        gpu-type = "a100"
        time = "1:30:00"
        at-once = 2
        options = ["--mem=8G"]
    """
    configure(workspace, QUICK, keys)
    ran = workspace.invoke("submit-slurm", "--shards=3", "--dry-run", "--", "-k", "a or $b").expect(0)
    sbatch, *script = ran.stdout.splitlines()
    wanted = {"--partition=gpu", "--gres=gpu:a100:2", "--time=1:30:00", "--mem=8G", "--array=1-3%2"}
    assert wanted <= set(shlex.split(sbatch))
    assert shlex.split(script[6])[-5:] == ["--shard=3/3", "-k", "a or $b", "$@", ";;"]
    assert not (workspace.root / "test-reports").exists()


@pytest.mark.parametrize(
    ("slurm", "options", "message"),
    [
        ('time = "90 minutes"', [], "slurm.time"),
        ('gpu-type = "a100"', [], "no GPU is asked for"),
        ("", ["--suite=unti"], "Did you mean 'unit'"),
        ("", ["--", "--shard", "1/2"], "before the --"),
    ],
)
def test_wrong_usage_is_explained(workspace, slurm, options, message):
    configure(workspace, QUICK, slurm)
    assert message in workspace.invoke("submit-slurm", "--dry-run", *options).expect(2).stderr
