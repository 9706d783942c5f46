"""The harness itself: its guard against tracebacks must be able to fire."""

import pytest


def test_a_traceback_through_citasks_fails_a_test_that_only_expects_exit_code_1(workspace):
    unguarded = "from invoke import task\nfrom citasks.config.load import load\n\n"
    unguarded += "@task\ndef broken(context):\n    load(__import__('pathlib').Path())\n"
    workspace.write({"tasks.py": unguarded})
    with pytest.raises(AssertionError, match="citasks printed a traceback"):
        workspace.invoke("broken").expect(1)
