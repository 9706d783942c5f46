import pytest

from tests.core.environment.packages import nightly, wheel
from tests.parts.data.servers import tarred, zipped
from tests.recipes.conftest import Recipe
from tests.workspace import need, need_python

COMMIT = "git init -q && git add -A && git -c user.name=a -c user.email=a@b commit -qm all"


def test_a_vendors_sdk_on_a_device_host(workspace, host, web, tmp_path):
    need_python("3.8")
    host.ipus(2)
    (sdk_tools := tmp_path / "only-after-enable").mkdir()
    for name in ("gc-info", "gc-reset", "host.json"):
        (workspace.tools / name).rename(sdk_tools / name)
    poptorch = wheel(tmp_path, "poptorch", "2.6+ubuntu", ["torch==1.11.0"])
    members = {
        "poplar-ubuntu_20_04+1/enable.sh": f'export PATH="{sdk_tools}:$PATH"'.encode(),
        "popart-ubuntu_20_04+2/enable.sh": b"export POPART=on",
        poptorch.name: poptorch.read_bytes(),
    }
    (tmp_path / "poplar_sdk-2.6.tar.gz").write_bytes(
        tarred({f"sdk/{k}": v for k, v in members.items()}, "gz")
    )
    web.body = zipped({"checkpoints/1.0.0/model.ckpt": "weights"})
    recipe = Recipe(
        workspace, "A vendor's SDK", {"/opt/poplar": tmp_path, "https://data.example.com": web.url}
    )
    tests = """
        import os, pytest, torch, torchvision
        hidden = os.environ.get("RUNNING_SPECIAL_TESTS") != "1"
        special = pytest.mark.skipif(hidden, reason="Requires: [Special execution]" if hidden else "")

        def test_environment():
            assert (torch.__version__[:6], torchvision.__version__[:6]) == ("1.11.0", "0.12.0")
            assert (os.environ["POPART"], os.environ["POPTORCH_WAIT_FOR_IPU"]) == ("on", "1")
            assert sorted(os.listdir("legacy")) == ["README.md", "checkpoints"]
        @special
        def test_ddp(): assert not hidden
        @special
        def test_profiler_emits_nvtx(): assert False
    """
    script = """
        import os, sys, trainer
        if os.environ.get("RUNNING_SPECIAL_TESTS"):
            assert "pytest" not in sys.modules
            print("checked", "site-packages" in trainer.__file__)
    """
    workspace.write(
        {
            "setup.py": "from setuptools import *\nsetup(name='trainer', packages=find_packages())",
            "trainer/__init__.py": '"""\n>>> 1 + 1\n2\n"""',
            "requirements/devel.txt": "torch>=1.4\n-r extra.txt",
            "requirements/extra.txt": "horovod>=0.21\ntorchvision>=0.5",
            "legacy/README.md": "tracked",
            "tests/test_it.py": tests,
            "tests/test_warnings.py": script,
        }
    )
    ran = recipe.run().expect(0)
    assert workspace.outcomes() == [
        ("script", "passed"),
        ("test_ddp", "passed"),
        ("test_ddp", "skipped"),
        ("test_environment", "passed"),
        ("test_profiler_emits_nvtx", "skipped"),
        ("test_profiler_emits_nvtx", "skipped"),
        ("trainer", "passed"),
    ]
    assert (sdk_tools / "calls").read_text().splitlines()[-2:] == ["gc-reset -d 0", "gc-reset -d 1"]
    assert "checked True" in ran.stdout
    assert "nothing asks for fairscale" in ran.stderr


PRE_COMMIT = """
    repos:
      - repo: local
        hooks:
          - { id: no-todo, name: no-todo, language: pygrep, entry: TODO, files: ^speedy/ }
"""
TRAIN = """
    import glob, json, os, six
    assert not glob.glob("baseline_*")
    os.makedirs("logs", exist_ok=True)
    with open("logs/loss.jsonl", "w") as log:
        for step, loss in enumerate([9.0, float(open("data/final.txt").read())]):
            print(json.dumps({"step": step, "loss": loss}), file=log)
"""


@pytest.mark.parametrize("toolkit", [False, pytest.param(True, marks=pytest.mark.heavy)])
def test_a_conda_matrix_with_compiled_extensions(workspace, index, tmp_path, toolkit):
    need("micromamba")
    index.add_torch("1.5.0+cu101", cuda="10.1", at="cu101")
    (tmp_path / "corpus").mkdir()
    (tmp_path / "corpus/final.txt").write_text("2.01")
    swaps = {
        "/data/corpus": tmp_path / "corpus",
        "backend =": f'torch-index = "{index.url("{build}")}"\nbackend =',
    }
    swaps |= {} if toolkit else {'"cudatoolkit={cuda}", "gxx_linux-64"': '"zlib"'}
    recipe = Recipe(workspace, "A conda matrix", swaps)
    workspace.write(
        {
            "setup.py": "import setuptools, torch\nsetuptools.setup(name='speedy', packages=['speedy'],"
            " version='1+torch' + torch.__version__[:3])",
            "speedy/__init__.py": "import os\n",
            "requirements/dev.txt": "torch\n",
            "tests/unit/test_it.py": "import os, speedy\ndef test_it(): assert os.environ['CONDA_PREFIX']",
            "tests/model/train.py": TRAIN,
            "tests/model/requirements.txt": "six",
            "tests/model/expected.jsonl": '{"step": 0, "loss": 5.0}\n{"step": 1, "loss": 2.0}\n',
            ".pre-commit-config.yaml": PRE_COMMIT,
        }
    )
    workspace.run("sh", "-c", COMMIT).expect(0)
    workspace.write({"tests/model/baseline_old": ""})
    cell = "py3.7-torch1.5.0-cuda10.1"
    assert "speedy==1+torch1.5" in recipe.run(MATRIX_CELL=cell).expect(0).stdout
    recipe.run(1, PRE_COMMIT_HOME=str(tmp_path / "hooks"), PYLINTHOME=str(tmp_path / "lint")).expect(0)
    assert dict(workspace.outcomes()) == {
        "test_it": "passed",
        "model": "passed",
        "loss": "passed",
        "pre-commit": "passed",
        "pylint": "skipped",
    }
    (tmp_path / "corpus/final.txt").write_text("2.03")
    recipe.run(MATRIX_CELL=cell).expect(1)
    assert (
        "2.03"
        in (workspace.root / f"test-reports/{cell}/model/artifacts/tests/model/logs/loss.jsonl").read_text()
    )


def test_nightly_torch_and_a_dependencys_head(workspace, index, tmp_path):
    need_python("3.12")
    torch = f"{nightly('3.0.0')}+cu132"
    index.add_torch(torch, cuda="13.2", at="nightly")
    index.add("torchvision", f"{nightly('1.0.0')}+cu132", f"torch=={torch}", at="nightly")
    (upstream := tmp_path / "transformers").mkdir()
    (upstream / "pyproject.toml").write_text('[project]\nname = "transformers"\nversion = "9.dev0"')
    head = (
        workspace.run("sh", "-c", f"cd {upstream} && {COMMIT} && git rev-parse HEAD").expect(0).stdout.strip()
    )
    swaps = {
        "https://github.com/huggingface/transformers": f"file://{upstream}",
        "extras =": f'torch-index = "{index.url("nightly")}"\nextras =',
    }
    recipe = Recipe(workspace, "Nightly torch", swaps)
    tests = """
        import os, pytest, six, torch
        def test_parallel():
            assert "dev" in torch.__version__ and "TORCH_CUDA_ARCH_LIST" not in os.environ
            assert not os.path.exists(os.environ["TORCH_EXTENSIONS_DIR"])
        @pytest.mark.sequential
        def test_sequential(): pass
        @pytest.mark.inference
        def test_inference(): assert False
    """
    setup = "name='speedy', packages=['speedy'], extras_require={'dev': ['six']}"
    scripts = "entry_points={'console_scripts': ['speedy-report=speedy:report']}"
    workspace.write(
        {
            "setup.py": f"import setuptools\nsetuptools.setup({setup}, {scripts})",
            "speedy/__init__.py": "def report(): print('all ops are compatible')",
            "tests/pytest.ini": '[pytest]\naddopts = -m "not sequential and not inference"',
            "tests/unit/test_it.py": tests,
            "torch-extensions/stale.so": "",
        }
    )
    ran = recipe.run(TORCH_CUDA_ARCH_LIST="7.0").expect(0)
    assert workspace.outcomes() == [("test_parallel", "passed"), ("test_sequential", "passed")]
    assert f"transformers is at commit {head}" in ran.stdout
    assert "all ops are compatible" in ran.stdout
