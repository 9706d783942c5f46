"""Decides whether tests can be forked from this process. torch's own flags cannot tell, so it tries."""

import contextlib
import os
import select
import signal
import sys
import threading
from typing import Any, Callable

THREAD_POOL_SECONDS = 5.0  # an inherited OpenMP pool does not fail, it hangs
CUDA_SECONDS = 120.0
CUDA_ERROR_NOT_INITIALIZED = 3
READ_AT_IMPORT = ("OMP_", "MKL_", "KMP_", "OPENBLAS_", "TORCH_", "PYTORCH_")


def obstacle() -> str:
    """Say why a forked child would differ from a new interpreter, if there is a reason."""
    threads = [thread.name for thread in threading.enumerate() if _matters(thread)]
    if threads:
        return "a thread is running ({}), which a forked child would lack".format(threads[0])
    torch: Any = sys.modules.get("torch")
    if not hasattr(torch, "ones"):
        return _try("start CUDA", _start_driver, CUDA_SECONDS) if _has_loaded("libcuda.so") else ""
    distributed = sys.modules.get("torch.distributed")
    if distributed and distributed.is_available() and distributed.is_initialized():
        return "a process group is initialized"
    return _try("compute with torch", lambda: _compute(torch), THREAD_POOL_SECONDS) or _try(
        "use CUDA", lambda: _use_cuda(torch), CUDA_SECONDS
    )


class TorchImport:
    """Notes a variable that the tests set for torch's import, which an import in advance would never see.

    It is an import finder that never finds anything.
    """

    def __init__(self) -> None:
        self._before = dict(os.environ)
        self.setting = ""

    def find_spec(self, name: str, path: object = None, target: object = None) -> None:
        if name == "torch":
            changed = (key for key, value in os.environ.items() if self._before.get(key) != value)
            self.setting = next((key for key in changed if key.startswith(READ_AT_IMPORT)), "")


def _matters(thread: threading.Thread) -> bool:
    """Say whether a test could miss this thread. None needs tqdm's, or the one that rerunfailures starts."""
    owner = getattr(getattr(thread, "_target", None) or thread, "__module__", None) or ""
    return thread is not threading.main_thread() and not owner.startswith(("pytest_rerunfailures", "tqdm."))


def _compute(torch: Any) -> None:
    with torch.enable_grad():
        torch.ones(1 << 18, device="cpu", requires_grad=True).exp().sum()


def _use_cuda(torch: Any) -> None:
    if torch.cuda.is_available():
        torch.ones(1, device="cuda").item()
    elif _has_loaded("libcuda.so"):
        _start_driver()
    with torch.enable_grad():  # autograd's threads start with the devices, and do not survive a fork either
        torch.ones(1, device="cpu", requires_grad=True).sum().backward()


def _start_driver() -> None:
    import ctypes

    if ctypes.CDLL("libcuda.so.1").cuInit(0) == CUDA_ERROR_NOT_INITIALIZED:
        raise RuntimeError("the driver was started before the fork")


def _has_loaded(library: str) -> bool:
    with contextlib.suppress(OSError), open("/proc/self/maps", "rb") as maps:
        return library.encode() in maps.read()
    return False


def _try(what: str, action: Callable[[], None], seconds: float) -> str:
    reader, writer = os.pipe()
    pid = os.fork()
    if not pid:
        answer = "ok"
        try:
            action()
        except BaseException as error:
            answer = (str(error).strip() or repr(error)).splitlines()[0].partition(". ")[0][:200]
        os.write(writer, answer.encode(errors="replace"))
        os.kill(os.getpid(), signal.SIGKILL)  # no exit handler of the parent may run here
    os.close(writer)
    answered = select.select([reader], [], [], seconds)[0]
    answer = (os.read(reader, 1024).decode(errors="replace") or "it crashed") if answered else "it hung"
    os.close(reader)
    os.kill(pid, signal.SIGKILL)
    os.waitpid(pid, 0)
    return "" if answer == "ok" else "a forked child cannot {} ({})".format(what, answer)
