"""A job that can be lost midway, and what the report then says."""

HANGS = """
import os, pathlib, time
def test_a(): pass
def test_hangs():
    pathlib.Path("began").write_text(os.environ.get("SLURM_JOB_ID", ""))
    time.sleep(600)
"""


def errors(workspace):
    found = (case.find("error") for case in workspace.cases())
    return "\n".join(f"{error.get('message')} {error.text}" for error in found if error is not None)
