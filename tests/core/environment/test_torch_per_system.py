"""Each system has its own builds of torch, and macOS its own device."""

import pytest

from citasks.core.environment import torch_index
from tests.core.environment.packages import torch_files


@pytest.mark.parametrize(
    ("system", "cuda", "build"),
    [
        ("linux", "10.2", "cu102"),
        ("linux", "cpu", "cpu"),
        ("linux-arm", "cpu", "cpu"),
        ("windows", "10.2", "cu102"),
        ("windows", "cpu", ""),
        ("macos", "cpu", ""),
    ],
)
def test_the_default_index_serves_only_the_build_that_it_has(project, system, cuda, build):
    cell = project.cell(python="3.8", torch="1.11", cuda=cuda, os=system)
    assert torch_index.url_for(cell) == (build and f"{torch_index.OFFICIAL}/{build}")


@pytest.mark.parametrize(("setting", "devices"), [('env.GPU_WORKS = "1"', ("Apple MPS",)), ("", ())])
def test_mps_counts_only_if_a_kernel_runs_on_it(project, index, setting, devices):
    files = torch_files("2.99.0")
    files["torch/__init__.py"] += "\nclass backends:\n    class mps:\n        is_available = lambda: True\n"
    index.add("torch", "2.99.0", files=files)
    assert project.prepare(setting, torch="2.99").record.devices == devices
