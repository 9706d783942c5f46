import bz2
import gzip
import io
import json
import lzma
import pickle
import signal
import subprocess
import sys
import tarfile
import zipfile

import pytest

from citasks.core.base import files, masking
from citasks.core.reports import masked_copy, store
from citasks.core.reports.masked_folder import LEFT_OUT, mask_reports
from tests.workspace import BIN, finish, wait_until

TOKEN = "zz_Q1w2E3r4T5y6U7i8O9p0A1s2D3f4"
TRACE = json.dumps({"token": TOKEN, "steps": 3}).encode()
WEIGHTS = bytes(range(256)) * 4
CUT = gzip.compress(WEIGHTS)[:-20]
ZSTD = b"\x28\xb5\x2f\xfd" + WEIGHTS
RUN = ("run-suite", "s", "--python", sys.executable)


def zipped(members, method=zipfile.ZIP_DEFLATED):
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w", method) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return packed.getvalue()


def in_zip(content):
    return zipped({"weights": WEIGHTS, "trace": content})


def in_tar(content):
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w") as tar:
        for name, member in {"trace": content, "weights": WEIGHTS}.items():
            entry = tarfile.TarInfo(name)
            entry.size = len(member)
            tar.addfile(entry, io.BytesIO(member))
    return packed.getvalue()


@pytest.fixture
def reports(tmp_path):
    masking.add_secret(TOKEN)
    (tmp_path / "test-reports").mkdir()
    return tmp_path / "test-reports"


def uploaded(workspace):
    paths = sorted((workspace.root / "test-reports").rglob("*"))
    contents = [path.read_bytes().decode(errors="replace") for path in paths if path.is_file()]
    return "\n".join([*map(str, paths), *contents])


@pytest.mark.parametrize("module", [gzip, bz2, lzma])
def test_a_compressed_file_is_masked_and_still_unpacks(reports, module):
    (reports / "trace").write_bytes(module.compress(TRACE))
    mask_reports(reports)
    assert json.loads(module.decompress((reports / "trace").read_bytes())) == {"token": "***", "steps": 3}


@pytest.mark.parametrize(
    ("content", "reason"),
    [
        (pickle.dumps({"token": TOKEN}), "binary data"),
        (zipped({"model/data.pkl": pickle.dumps(TOKEN, 2)}, zipfile.ZIP_STORED), "binary data"),
        (TOKEN.encode("utf-16"), "binary data"),
        (zipped({f"{TOKEN}.txt": ""}), "binary data"),
        (in_zip(TRACE), "binary data"),
        (gzip.compress(in_tar(in_zip(TRACE))), "binary data"),
        (zipped({"cut.gz": CUT, "trace": TRACE}), "binary data"),
        (gzip.compress(TRACE)[:-9], "cannot be unpacked"),
        (ZSTD, "zstd cannot be searched"),
    ],
    ids=["pickle", "torch", "utf-16", "name", "zip", "nested", "after-damage", "cut", "zstd"],
)
def test_what_cannot_be_masked_is_moved_out_with_a_line(reports, capsys, content, reason):
    (reports / "file").write_bytes(content)
    mask_reports(reports)
    assert [path.name for path in reports.iterdir()] == [".lock"]
    assert (reports.parent / LEFT_OUT / "file").read_bytes() == content
    said = capsys.readouterr().err
    assert "file is left out" in said
    assert reason in said


@pytest.mark.parametrize(
    "content",
    [
        WEIGHTS,
        gzip.compress(WEIGHTS),
        in_zip(b""),
        in_tar(b"\xe9"),
        b"",
        CUT,
        in_zip(CUT),
        in_zip(b"")[:-30],
        bz2.compress(TRACE)[:20] + WEIGHTS,
    ],
    ids=len,
)
def test_a_file_without_a_secret_stays_as_it_is(reports, content):
    (reports / "file").write_bytes(content)
    mask_reports(reports)
    assert (reports / "file").read_bytes() == content


def test_a_secret_across_two_blocks_is_masked(reports):
    start = "x" * (masked_copy.BLOCK - 5)
    (reports / "log").write_text(start + TOKEN)
    mask_reports(reports)
    assert (reports / "log").read_text().removeprefix(start) == "***"


def test_a_file_that_git_tracks_stays_as_it_is(reports, capsys):
    tracked = {"README.md": TRACE, "model.pkl": pickle.dumps(TOKEN), f"{TOKEN}.txt": b""}
    for name, content in tracked.items():
        (reports / name).write_bytes(content)
    subprocess.run(["git", "init", "-q"], cwd=reports.parent, check=True)
    subprocess.run(["git", "add", "."], cwd=reports.parent, check=True)
    (reports / "log").write_text(TOKEN)
    mask_reports(reports)
    assert {name: (reports / name).read_bytes() for name in tracked} == tracked
    assert (reports / "log").read_text() == "***"
    assert "README.md may hold a secret, and stays because git tracks it" in capsys.readouterr().err


def test_the_original_is_kept_where_git_cannot_answer(reports):
    (reports.parent / ".git").write_text("damaged")
    (reports / "log").write_text(TOKEN)
    mask_reports(reports)
    assert (reports / "log").read_text() == "***"
    assert (reports.parent / LEFT_OUT / "log").read_text() == TOKEN


def test_what_a_link_leads_to_is_not_changed(reports, tmp_path):
    outside = tmp_path / "outside"
    outside.mkdir()
    (outside / "log").write_text(TOKEN)
    (reports / "log").symlink_to(outside / "log")
    (reports / "folder").symlink_to(outside)
    mask_reports(reports)
    assert (reports / "log").read_text() == "***"
    assert not (reports / "folder").exists()
    assert (outside / "log").read_text() == TOKEN


def test_a_file_that_a_live_run_may_be_writing_waits_for_its_end(reports):
    (reports / "log").write_text(TOKEN)
    with files.locked(store.run_lock(reports / "other")):
        mask_reports(reports)
        assert (reports / "log").read_text() == TOKEN
    mask_reports(reports)
    assert (reports / "log").read_text() == "***"


def test_a_failed_run_gives_no_credential_away_without_configuration(workspace):
    workspace.configure("""
        [tool.citasks.suites.s]
        pytest = ["test_a.py", "--junitxml=test-reports/pytest.xml"]
        env = { SERVICE_PASSWORD = "k9X2mQ7vL4pZ" }
        artifacts = "out"
    """)
    test = """
        import base64, gzip, os, pathlib, pickle

        def test_login():
            token = os.environ["HF_TOKEN"]
            os.mkdir("out")
            pathlib.Path("out/trace.gz").write_bytes(gzip.compress(token.encode()))
            pathlib.Path("out/model.pkl").write_bytes(pickle.dumps(token))
            pathlib.Path("test-reports", token + ".txt").write_text(token)
            basic = base64.b64encode(f"ci:{token}".encode()).decode()
            raise RuntimeError(f"401 for {token} {os.environ['SERVICE_PASSWORD']} Basic {basic}")
    """
    workspace.write({"test_a.py": test})
    ran = workspace.invoke(*RUN, env={"HF_TOKEN": TOKEN}).expect(1)
    reports = workspace.root / "test-reports"
    assert "401 for *** *** Basic Y2k6***" in (reports / "pytest.xml").read_text()
    assert [secret for secret in (TOKEN, "k9X2mQ7vL4pZ") if secret in ran.text + uploaded(workspace)] == []
    assert gzip.decompress(next(reports.rglob("trace.gz")).read_bytes()) == b"***"
    assert (reports / "masked.txt").read_text() == "***"
    assert "model.pkl is left out: it has a secret" in ran.stderr
    assert (workspace.root / "out/model.pkl").exists()


def test_an_interrupted_run_masks_what_its_suite_wrote(workspace):
    workspace.configure("""
        [tool.citasks.suites.s]
        command = ["sh", "-c", "printenv HF_TOKEN > test-reports/own.log; touch started; sleep 100"]
    """)
    child = workspace.start(BIN / "invoke", *RUN, env={"HF_TOKEN": TOKEN})
    wait_until((workspace.root / "started").exists)
    child.send_signal(signal.SIGTERM)
    assert "interrupted" in finish(child).stderr
    assert (workspace.root / "test-reports/own.log").read_text() == "***\n"


def test_the_merge_masks_other_tools_files_without_a_configuration(workspace):
    report = f'<testsuite><testcase name="a"><failure message="{TOKEN}"/></testcase></testsuite>'
    workspace.write({"test-reports/job/other.xml": report})
    ran = workspace.invoke("merge-reports", env={"HF_TOKEN": TOKEN}).expect(1)
    assert workspace.outcomes() == [("a", "failure")]
    assert TOKEN not in ran.text + uploaded(workspace)


def test_a_password_that_is_an_ordinary_word_changes_nothing(workspace):
    workspace.configure("""
        [tool.citasks.suites.s]
        pytest = "test_postgres.py"
        artifacts = "model.pkl"
    """)
    model = pickle.dumps("postgres test")
    workspace.write({"test_postgres.py": "def test_postgres(): pass", "model.pkl": model})
    ran = workspace.invoke(
        *RUN, env={"PGPASSWORD": "postgres", "API_TOKEN": "test", "HF_TOKEN": TOKEN}
    ).expect(0)
    assert workspace.outcomes() == [("test_postgres", "passed")]
    assert next(workspace.root.glob("test-reports/**/model.pkl")).read_bytes() == model
    assert "***" not in ran.text


@pytest.mark.parametrize("word", ["suite", "testsuites"])
def test_a_listed_word_leaves_the_stored_results_readable(workspace, word):
    workspace.configure("""
        [tool.citasks]
        secrets = ["WORD"]
        suites.s.pytest = "test_a.py"
    """)
    workspace.write({"test_a.py": "def test_a(): pass"})
    workspace.invoke(*RUN, env={"WORD": word}).expect(0)
    workspace.invoke("merge-reports", env={"WORD": word}).expect(0)
    assert workspace.outcomes() == [("test_a", "passed")]
