"""Read-only questions about a GPU do not spoil forking. torch is a stand-in whose CUDA survives no fork."""

import pytest

from tests.core.runner.conftest import FORKED

CUDA = """
    import os, warnings

    driver_owner, has_started = 0, False

    class Properties:
        def __init__(self):
            self.pci_bus_id = int(os.environ.get("CUDA_VISIBLE_DEVICES", "0"))
            self.name = os.environ.get("MODELS", "A").split()[self.pci_bus_id]
            self.major, self.minor = 9, 0
            self.uuid = object()

        def __reduce__(self):
            raise TypeError("cannot pickle")

    def start_driver():
        global driver_owner
        if driver_owner not in (0, os.getpid()):
            raise RuntimeError("Cannot re-initialize CUDA in forked subprocess")
        driver_owner = os.getpid()

    def init():
        global has_started
        start_driver()
        has_started = True

    def is_initialized():
        return has_started

    def synchronize(device=None):
        init()

    def get_device_properties(device=None):
        init()
        with open("asked", "a") as log:
            log.write(".")
        if device == 1:
            warnings.warn("this GPU is too old")
        if device == 2:
            raise AssertionError("Invalid device id")
        return Properties()

    def get_device_capability(device=None):
        properties = get_device_properties(device)
        return properties.major, properties.minor

    def is_bf16_supported(including_emulation=True):
        init()
        return including_emulation
"""
CONFIG = """
    from torch import cuda

    def show():
        cuda.start_driver()
        return "USE_MKL=ON"
"""
SPOILED = "imports that module itself: after its import, CUDA has been started"


@pytest.fixture
def gpu(suite):
    torch = {"__init__": "from . import cuda, __config__", "cuda": CUDA, "__config__": CONFIG}
    suite.workspace.write({f"site-packages/torch/{name}.py": text for name, text in torch.items()})
    suite.workspace.env["PYTHONPATH"] = str(suite.root / "site-packages")
    return suite


def test_tests_are_forked_and_get_the_true_answers(gpu):
    tests = """
        import torch
        from torch import cuda

        ANSWERS = (
            torch.__config__.show(),
            cuda.get_device_capability(),
            cuda.get_device_properties(0).name,
            cuda.is_bf16_supported(),
            cuda.is_bf16_supported(including_emulation=False),
        )

        def test_it():
            cuda.synchronize()
            assert ANSWERS == ("USE_MKL=ON", (9, 0), "A", True, False)
    """
    ran = gpu.define(tests, FORKED).run().expect(0)
    assert "has collected the suite" in ran.stdout
    assert "imports that module itself" not in ran.stdout


def test_a_repeated_question_is_asked_once(gpu):
    tests = """
        from torch import cuda

        CAPABILITIES = [cuda.get_device_capability() for _ in range(5)]

        def test_it():
            assert CAPABILITIES == [(9, 0)] * 5
    """
    gpu.define(tests, FORKED).run().expect(0)
    assert (gpu.root / "asked").read_text() == "."


def test_a_test_has_torchs_own_functions_and_all_properties(gpu):
    tests = """
        import inspect
        from torch import cuda
        from torch.cuda import get_device_properties

        KEPT = get_device_properties()

        def test_it():
            assert str(inspect.signature(get_device_properties)) == "(device=None)"
            assert get_device_properties.__code__.co_filename == cuda.__file__
            assert isinstance(get_device_properties(), cuda.Properties)
            assert type(KEPT.uuid) is object
    """
    assert SPOILED not in gpu.define(tests, FORKED).run().expect(0).stdout


@pytest.mark.parametrize(
    "question",
    [
        "assert type(cuda.get_device_properties().uuid) is object",
        "with pytest.warns(match='too old'): cuda.get_device_properties(1)",
        "with pytest.raises(AssertionError, match='Invalid'): cuda.get_device_properties(2)",
    ],
    ids=["object", "warning", "error"],
)
def test_what_a_child_cannot_pass_on_is_asked_in_earnest(gpu, question):
    tests = f"import pytest\nfrom torch import cuda\n{question}\ndef test_it(): cuda.synchronize()"
    assert SPOILED in gpu.define(tests, FORKED).run().expect(0).stdout


@pytest.mark.parametrize(
    ("asker", "other_outcome"), [("tests/test_it.py", "passed"), ("site-packages/library.py", "failure")]
)
def test_a_test_notices_that_an_import_starts_cuda(gpu, asker, other_outcome):
    test = "import library\nfrom torch import cuda\ndef test_{}(): assert not cuda.is_initialized()\n"
    files = {
        "site-packages/library.py": "from torch import cuda\n",
        "tests/test_it.py": test.format("it"),
        "tests/test_other.py": test.format("other"),
    }
    files[asker] += "cuda.get_device_capability()"
    gpu.define("", FORKED, files).run().expect(1)
    assert gpu.outcomes() == {"test_it": "failure", "test_other": other_outcome}


NVIDIA_SMI = """
    import os, sys
    for index, model in enumerate(os.environ["MODELS"].split() if "--query-gpu" in sys.argv[1] else ()):
        print(f"{index}, GPU-{index}, {model}, 580.1, 11264, 0, 9.0")
"""


@pytest.mark.parametrize(
    ("models", "attribute", "line"),
    [
        ("A A", "name", "forked from a process that has collected"),
        ("A B", "name", "their GPUs are of different models"),
        ("A A", "pci_bus_id", "after its import, CUDA has been started"),
    ],
)
def test_each_worker_gets_the_answers_of_its_own_gpu(gpu, kind, models, attribute, line):
    gpu.workspace.stand_in("nvidia-smi", NVIDIA_SMI)
    tests = f"""
        import glob, os, time, pytest
        from torch import cuda

        AT_IMPORT = cuda.get_device_properties().{attribute}

        @pytest.mark.parametrize("case", range(2))
        def test_it(case):
            open("has-" + os.environ["CUDA_VISIBLE_DEVICES"], "x").close()
            while len(glob.glob("has-*")) < 2:
                time.sleep(0.01)
            assert AT_IMPORT == cuda.get_device_properties().{attribute}
    """
    gpu.define(tests, kind + "workers = 2\ndevices = 1\ntest-timeout = 30")
    assert line in gpu.run(env={"MODELS": models}).expect(0).stdout
