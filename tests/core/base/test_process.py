import signal
import sys

import psutil
import pytest

from citasks.core.base import masking, process
from citasks.core.base.errors import Interrupted
from tests.workspace import finish, wait_until

pytestmark = pytest.mark.quick


def is_gone(pid):
    return not psutil.pid_exists(pid) or psutil.Process(pid).status() == psutil.STATUS_ZOMBIE


def test_arguments_stay_text_and_both_streams_come_back():
    script = "import sys; print(sys.argv[1], sys.stdin.read()); print('e', file=sys.stderr)"
    done = process.run([sys.executable, "-c", script, "$(id); *"], stdin="in", timeout=30)
    assert (done.stdout, done.stderr) == ("$(id); * in\n", "e\n")


def test_a_timeout_ends_the_whole_group_though_it_ignores_sigterm():
    done = process.run(["sh", "-c", "trap '' TERM; sleep 100 & echo $!; wait"], timeout=0.5, check=False)
    assert done.timed_out
    wait_until(lambda: is_gone(int(done.stdout)), timeout=5)


def test_a_background_child_neither_holds_up_the_call_nor_outlives_it():
    done = process.run(["sh", "-c", "sleep 100 & echo $!"], timeout=30)
    wait_until(lambda: is_gone(int(done.stdout)), timeout=5)


def test_a_failure_replays_its_output_without_secrets(capsys):
    masking.add_secret("sv=1&sig=abc%2Bdef")
    script = "printf abc; sleep 0.1; echo +def; exit 3"
    with pytest.raises(process.CommandFailed) as caught:
        process.run(["sh", "-c", script, "sv=1&sig=abc%2Bdef"], timeout=30, echo=True)
    assert "exited with code 3.\n  ***" in str(caught.value)
    assert "abc%2Bdef" not in str(caught.value)
    assert capsys.readouterr().out == "***\n"


def test_a_missing_program_is_an_expected_error():
    with pytest.raises(process.MissingProgram, match="Cannot start no-such-program"):
        process.run(["no-such-program"], timeout=1)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_ends_the_children(workspace, number):
    script = """
from citasks.core.base import process
try:
    with process.interruptible():
        process.run(["sh", "-c", "sleep 100 & echo $! > pid.tmp; mv pid.tmp pid; wait"], timeout=None)
except KeyboardInterrupt as interrupt:
    raise SystemExit(repr(interrupt))
"""
    child = workspace.start(sys.executable, "-c", script)
    wait_until((workspace.root / "pid").exists)
    child.send_signal(number)
    assert "Interrupted" in finish(child, timeout=30).stderr
    wait_until(lambda: is_gone(int((workspace.root / "pid").read_text())), timeout=5)


def test_a_signal_while_a_child_is_starting_ends_it_too(monkeypatch):
    children, popen = [], process.Child

    def start_and_signal(*arguments, **options):
        children.append(popen(*arguments, **options))
        signal.raise_signal(signal.SIGTERM)
        return children[0]

    monkeypatch.setattr(process, "Child", start_and_signal)
    with pytest.raises(Interrupted), process.interruptible(), process.start(["sleep", "100"]):
        pass
    assert children[0].returncode == -signal.SIGTERM
