"""No image can be pulled here, so busybox is the image, and a virtual environment is lent to it."""

import hashlib
import json
import shutil
import sys
from pathlib import Path

import pytest

from tests.core.environment.packages import torch_files, wheel
from tests.parts.data.conftest import PASSWORD
from tests.parts.data.servers import zipped
from tests.recipes.conftest import Recipe
from tests.workspace import BIN, PYTHON

DOCKERFILE = 'FROM scratch\nCOPY busybox /bin/busybox\nRUN ["/bin/busybox", "--install", "/bin"]\n'
WITHOUT_GPUS = """
    import os, sys
    with open({log!r}, "a") as log:
        print(*sys.argv[1:], file=log)
    os.execv({podman!r}, [word for word in sys.argv if not word.startswith("--device=")])
"""


@pytest.fixture
def image(workspace, podman, index, tmp_path):
    """Installs wheels into the image's Python, and returns the keys that lend it."""
    workspace.stand_in(
        "podman", WITHOUT_GPUS.format(log=str(tmp_path / "calls"), podman=shutil.which("podman"))
    )
    workspace.write({"docker/Dockerfile": DOCKERFILE})
    shutil.copy(shutil.which("busybox"), workspace.root / "docker")

    def image(*wheels):
        home = tmp_path / "image-python"
        workspace.run(BIN / "uv", "venv", "-q", "-p", sys.executable, home).expect(0)
        workspace.run(BIN / "uv", "pip", "install", "-q", "-p", home, *wheels).expect(0)
        lent = sorted({"/usr", "/lib", "/lib64", sys.prefix, sys.base_prefix})
        volumes = [
            str(home),
            str(workspace.tools),
            *(f"{path}:{path}:ro" for path in lent if Path(path).exists()),
        ]
        return f"""[tool.citasks.container]
engine = "podman"
python = "{sys.executable}"
volumes = {json.dumps(volumes)}
options = ["--env=PATH={home}/bin:{workspace.tools}:/bin", "--network=host"]
build-options = ["--network=none"]
env = {{ PIP_INDEX_URL = "{index.url()}" }}"""

    return image


def test_a_prebuilt_wheel_in_a_container_with_file_shares(workspace, image, index, samba, fuse, tmp_path):
    port, share = samba
    for name in ("mnist", "bert", "models"):
        (share / name).mkdir(exist_ok=True)
        (share / name / "name.txt").write_text(name)
    index.add_torch("2.4.1+cu121", cuda="12.1", at="cu121")
    for name in ("onnx", "stage2", "pip"):
        index.add(name, "1.0")
    extensions = {"runtime/build_extensions.py": "open(__file__ + '.built', 'w')"}
    wheel(workspace.root / "build/dist", "runtime", "1.0", files=extensions)
    swaps = {
        "[tool.citasks.container]": image(wheel(tmp_path, "leftover", "1.0")),
        'image = "registry.example.com/runtime-ci"': 'dockerfile = "docker/Dockerfile"',
        'python = "3.11"': f'python = "{PYTHON}"\ntorch-index = "{index.url("{build}")}"',
        "//account.file.core.windows.net": "//127.0.0.1/data",
        'target = "': f'via = "rclone", port = {port}, user = "root", target = "{tmp_path}',
    }
    recipe = Recipe(workspace, "A prebuilt wheel", swaps)
    script = """
        import importlib.util, os, sys, onnx, runtime, stage2, torch
        assert [open(path + "/name.txt").read() for path in sys.argv[1:]] == ["mnist", "bert", "models"]
        assert os.path.exists(runtime.__path__[0] + "/build_extensions.py.built")
        assert torch.version.cuda == "12.1" and not importlib.util.find_spec("leftover")
        assert os.path.exists("/run/.containerenv") and "STORAGE_KEY" not in os.environ
    """
    workspace.write(
        {
            "docker/requirements.txt": "leftover==1.0",
            "requirements/torch2.4-cu121.txt": "torch\nonnx",
            "requirements/stage2.txt": "stage2",
            "build/runtime/__init__.py": "raise ImportError('the build folder shadows the wheel')",
            "build/run_tests.py": script,
        }
    )
    ran = recipe.run(STORAGE_KEY=PASSWORD).expect(0)
    calls = (tmp_path / "calls").read_text()
    assert workspace.outcomes() == [("training", "passed")]
    assert "--device=nvidia.com/gpu=all" in calls
    assert PASSWORD not in calls + ran.text


def test_rocm_images_and_loss_curves(workspace, image, host, azurite, registry, tmp_path):
    losses = "step,total_loss,mlm_loss,nsp_loss\n0,11.2,10.5,0.7\n5,{},7.5,2.1\n"
    steps = {"steps": [{"step": step, "loss": 2 - step / 10} for step in range(6)]}
    archive = zipped(
        {"losses.csv": losses.format(9.1), "loss.json": json.dumps({**steps, "samples_per_second": 23})}
    )
    stale = host.holder(file="dev/kfd")
    host.amd({"holders": [stale.pid], "Card Series": "Instinct MI100", "GFX Version": "gfx908"})
    torch = wheel(tmp_path, "torch", "2.4.1+rocm6.1", files=torch_files("2.4.1+rocm6.1", hip="6.1.4"))
    swaps = {
        "[tool.citasks.container]": image(torch),
        "registry.example.com": registry,
        'python = "3.11"': f'python = "{PYTHON}"',
        "https://account.blob.core.windows.net/data/bert.zip": azurite.put("bert.zip", archive),
        "9F86D081884C7D659A2FEAA0C55AD015A3BF4F1B2B0B822CD15D6C15B0F00A08": hashlib.sha256(archive)
        .hexdigest()
        .upper(),
    }
    recipe = Recipe(workspace, "ROCm images", swaps)
    copy = (
        "import os, shutil, sys\nos.makedirs('out', exist_ok=True)\nshutil.copy(sys.argv[1] + '/{}', 'out')"
    )
    workspace.write(
        {
            "pretrain.py": copy.format("losses.csv"),
            "finetune.py": copy.format("loss.json"),
            "baselines/instinct-mi100-rocm6.1.csv": losses.format(9.6),
            "baselines/instinct-mi100-rocm6.1.json": json.dumps({**steps, "samples_per_second": 24}),
        }
    )
    cell = f"py{PYTHON}-torch_installed-rocm6.1"
    recipe.run(MATRIX_CELL=cell, SAS_TOKEN="?" + azurite.token()).expect(0)
    assert [outcome for _, outcome in workspace.outcomes()] == ["passed"] * 7
    assert stale.wait(5) < 0
    assert "23" in (workspace.root / f"history/{cell}.json").read_text()
    calls = (tmp_path / "calls").read_text()
    assert [word in calls for word in ("--device=/dev/kfd", "ROCM_VERSION=6.1", "push ")] == [True] * 3
    recipe.run(1).expect(0)
