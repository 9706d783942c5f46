"""pdb works from a terminal in every kind of suite, and pytest's listings only print."""

import time

import pytest

from tests.terminal import Terminal

PROMPT = "(Pdb) "
STOPS = """
    def test_a():
        secret = 6 * 7
        print("before")
        breakpoint()
        print("after")
        assert secret == 42
    def test_b(): pass
"""
FAILS = "def test_a():\n    secret = 6 * 7\n    assert not secret\ndef test_b(): pass"


def test_a_breakpoint_waits_for_as_long_as_it_takes(suite, mode):
    suite.define(STOPS, f"{mode}test-timeout = 2")
    with Terminal(suite.workspace, *suite.command) as terminal:
        terminal.answer(PROMPT, "p secret + 1\n")
        terminal.wait_for("43")
        time.sleep(2.2)
        terminal.answer(PROMPT, "n\n")
        terminal.answer(PROMPT, "c\n")
        assert terminal.exit_code() == 0, terminal.screen
    assert suite.outcomes() == {"test_a": "passed", "test_b": "passed"}


@pytest.mark.parametrize("flags", [[], ["-s"]], ids=["captured", "uncaptured"])
def test_pdb_opens_at_a_failure_which_is_still_reported(suite, kind, flags):
    suite.define(FAILS, kind)
    with Terminal(suite.workspace, *suite.command, "--", "--pdb", *flags) as terminal:
        terminal.wait_for("AssertionError")
        terminal.answer(PROMPT, "p secret + 1\n")
        terminal.wait_for("43")
        terminal.answer(PROMPT, "c\n")
        assert terminal.exit_code() == 1
    assert suite.outcomes() == {"test_a": "failure", "test_b": "passed"}


@pytest.mark.parametrize(
    ("keys", "answer"),
    [
        ("", "c"),
        ("", "q"),
        ("workers = 2", "c"),
        ("workers = 2", "q"),
        ("isolate = true", "c"),
        ("isolate = true", "q"),
        ('isolate = true\nstart = "fresh"', "c"),
        ("ranks = 2", "c"),
    ],
)
def test_a_failure_at_which_pdb_opens_is_printed_once(suite, keys, answer):
    tests = """
        import os
        def test_a():
            if os.environ.get("RANK", "0") == "0":
                print("its".upper(), "output")
                raise KeyError("its line")
    """
    suite.define(tests, keys)
    with Terminal(suite.workspace, *suite.command, "--", "--pdb", env={"NO_COLOR": "1"}) as terminal:
        terminal.answer(PROMPT, f"{answer}\n")
        assert terminal.exit_code() == 1
    for text in ("ITS output", "E           KeyError: 'its line'"):
        assert terminal.screen.count(text) == 1, terminal.screen
        assert text in suite.text("test_a")


def test_a_module_at_which_pdb_opens_is_printed_once(suite, kind):
    suite.define("raise KeyError('its line')", kind)
    with Terminal(suite.workspace, *suite.command, "--", "--pdb", env={"NO_COLOR": "1"}) as terminal:
        terminal.answer(PROMPT, "c\n")
        assert terminal.exit_code() == 1
    assert terminal.screen.count("E   KeyError: 'its line'") == 1, terminal.screen


@pytest.mark.parametrize("keys", ["", "workers = 2", "isolate = true"])
@pytest.mark.parametrize("ending", ["assert False", "os.abort()"])
def test_pytests_output_is_not_repeated_for_a_test_that_printed_nothing(suite, keys, ending):
    suite.define(f"import os\ndef test_a(): {ending}", keys)
    with Terminal(suite.workspace, *suite.command, "--", "--pdb") as terminal:
        if ending == "assert False":
            terminal.answer(PROMPT, "q\n")
        assert terminal.exit_code() == 1
    assert terminal.screen.count("test session starts") <= 1, terminal.screen
    assert terminal.screen.count("Quitting debugger") <= 1, terminal.screen


def test_a_teardown_at_which_pdb_opens_too_is_printed_once(suite):
    tests = """
        import pytest
        @pytest.fixture
        def model():
            yield
            print("teardown".upper())
            raise OSError
        def test_a(model):
            print("call")
            assert False
    """
    suite.define(tests, "isolate = true")
    with Terminal(suite.workspace, *suite.command, "--", "--pdb") as terminal:
        terminal.answer(PROMPT, "c\n")
        terminal.answer(PROMPT, "c\n")
        assert terminal.exit_code() == 1
    assert terminal.screen.count("TEARDOWN") == 1, terminal.screen


def test_the_output_of_a_crash_is_printed_although_pdb_has_shown_its_like(suite):
    tests = """
        import os
        def test_a():
            print("loading".upper())
            assert False
        def test_b():
            print("loading".upper(), flush=True)
            os.abort()
    """
    suite.define(tests)
    with Terminal(suite.workspace, *suite.command, "--", "--pdb") as terminal:
        terminal.answer(PROMPT, "c\n")
        assert terminal.exit_code() == 1
    assert terminal.screen.count("LOADING") == 2, terminal.screen


def test_a_crash_after_the_debugger_is_still_printed(suite):
    tests = """
        import os, pytest
        @pytest.fixture
        def model():
            yield
            os.abort()
        def test_a(model): assert False
    """
    suite.define(tests, "isolate = true")
    with Terminal(suite.workspace, *suite.command, "--", "--pdb") as terminal:
        terminal.answer(PROMPT, "c\n")
        terminal.wait_for("Fatal Python error: Aborted")
        assert terminal.exit_code() == 1


def test_quitting_the_debugger_stops_the_suite(suite, kind):
    suite.define(STOPS, f"{kind}\nretries = 1")
    with Terminal(suite.workspace, *suite.command) as terminal:
        terminal.answer(PROMPT, "q\n")
        assert terminal.exit_code() == 1
    assert terminal.screen.count(PROMPT) == 1
    assert "the debugger was quit" in suite.text("test_b")


def test_quitting_at_a_failure_keeps_that_failure(suite):
    suite.define("def test_a(): raise KeyError('the real one')")
    with Terminal(suite.workspace, *suite.command, "--", "--pdb") as terminal:
        terminal.answer(PROMPT, "q\n")
        assert terminal.exit_code() == 1
    assert suite.outcomes() == {"test_a": "failure"}
    assert suite.text("test_a").startswith("KeyError: 'the real one'")


def test_ranks_take_turns_at_the_terminal(suite):
    suite.define(
        "import os\ndef test_a():\n    rank = os.environ['RANK']\n    breakpoint()\n    pass", "ranks = 2"
    )
    with Terminal(suite.workspace, *suite.command) as terminal:
        for _ in range(2):
            terminal.answer(PROMPT, "p 'rank' + rank\n")
            terminal.answer(PROMPT, "c\n")
        assert terminal.exit_code() == 0, terminal.screen
    assert "rank0" in terminal.screen and "rank1" in terminal.screen


def test_without_a_terminal_nothing_waits(suite):
    assert "needs a terminal" in suite.define(FAILS).run("--", "--pdb").expect(1).stderr


def test_listings_print_and_leave_the_report_alone(suite, kind):
    tests = """
        import pytest
        @pytest.fixture
        def tiny_model(): pass
        def test_a(): pass
        @pytest.mark.slow
        def test_b(): pass
    """
    suite.define(tests, f'{kind}\nselect.marker = "slow"').run().expect(0)

    def reports():
        return {path: path.read_bytes() for path in suite.root.glob("test-reports/**/*") if path.is_file()}

    before = reports()
    listed = suite.run("--", "--collect-only", "-q").expect(0).stdout
    assert "test_b" in listed and "test_a" not in listed
    assert "tiny_model" in suite.run("--", "--fixtures").expect(0).stdout
    suite.run("--", "--co", "-k", "nothing").expect(0)
    suite.define("import absent", kind).run("--", "--co").expect(1)
    assert reports() == before
