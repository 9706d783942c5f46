"""Real releases of torch, from the real index, through nox."""

import pytest

from tests.workspace import need, need_python

pytestmark = pytest.mark.heavy

CHECK = """
    import os, sys
    import torch, torchvision

    def test_the_cell_is_what_it_says():
        assert "%d.%d" % sys.version_info[:2] == os.environ["WANTED_PYTHON"]
        assert torch.__version__.startswith(os.environ["WANTED_TORCH"] + ".")
        boxes = torch.tensor([[0.0, 0, 2, 2], [0, 0, 2, 2]])
        assert torchvision.ops.nms(boxes, torch.tensor([0.5, 0.9]), 0.5).numpy().tolist() == [1]
"""


@pytest.mark.parametrize(
    ("python", "torch", "settings"),
    [
        ("3.6", "1.2", ""),
        ("3.8", "1.11", ""),
        ("3.13", "2.16", ""),
        ("3.8", "1.11", 'backend = "conda"\nconda-packages = ["cudatoolkit=10.2"]'),
    ],
    ids=["oldest", "middle", "current", "conda"],
)
def test_a_real_cell_runs(workspace, python, torch, settings):
    need("micromamba") if "conda" in settings else need_python(python)
    workspace.write({"test_cell.py": CHECK})
    workspace.configure(
        f"""
        [tool.citasks]
        install = ["torchvision"]
        env = {{ WANTED_PYTHON = "{{python}}", WANTED_TORCH = "{{torch}}" }}
        suites.unit.pytest = ["test_cell.py"]
        matrix = [{{ python = "{python}", torch = "{torch}" }}]
        {settings}
        """
    )
    workspace.nox(timeout=1800).expect(0)
    assert workspace.outcomes() == [("test_the_cell_is_what_it_says", "passed")]
