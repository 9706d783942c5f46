"""Says what a process holds that a forked child cannot inherit, or would share with the other tests.

The project's own code is held to more than a library is, whose files and native threads are taken on trust
once a trial has passed. torch's flags cannot tell whether CUDA survives a fork, hence the trial.
"""

import contextlib
import fcntl
import os
import signal
import stat
import subprocess
import sys
import threading
import weakref
from typing import Any, Callable, Collection, Dict, Iterator, List, Set, Tuple

from . import gpu, questions, supervisor
from .own_code import is_own

THREAD_POOL_SECONDS = 5.0  # an inherited OpenMP pool does not fail, it hangs
NATIVE_THREAD = "a native thread is running, such as OpenMP's"
OPEN = "a socket, a pipe or a file to write to is open"
NVML = "NVML's thread"  # torch.cuda.is_available() starts it, and opens descriptors. No child misses them

Resource = Tuple[str, object]  # what it is, in words, and which

_is_own_code = [False]  # a stack
_seen: Set[Resource] = set()
_made_by_own_code: Set[Resource] = set()
_findings: List[str] = []


@contextlib.contextmanager
def running(own_code: bool) -> Iterator[None]:
    """Put down what is made in this block to the project's code, or to a library."""
    matters = own_code or _is_own_code[-1]
    if matters:
        _attribute_resources()
    _is_own_code.append(own_code)
    try:
        yield
    finally:
        if matters:
            _attribute_resources()
        _is_own_code.pop()


def note(finding: str) -> None:
    _findings.append(finding)


def note_exit_handler(file: str) -> None:
    if is_own(file):
        note("{} has registered an exit handler".format(file.rpartition("/")[2]))


def note_unseeded_generator() -> None:
    if _is_own_code[-1]:
        note("a random generator without a seed has been made")


def tally() -> Tuple[int, ...]:
    """Count the obstacles that cost nothing to see. An import that changes the result spoils forking."""
    return len(_list_threads()), gpu.is_in_use(), len(_made_by_own_code), len(_findings)


def obstacle(spared: Collection[int] = ()) -> str:
    """Say why a forked child would differ from a new interpreter, as far as looking can tell.

    `spared` are processes of our own.
    """
    _attribute_resources()
    distributed: Any = sys.modules.get("torch.distributed")
    tracker = getattr(sys.modules.get("multiprocessing.resource_tracker"), "_resource_tracker", None)
    if _list_threads():
        return "a thread is running ({})".format(_list_threads()[0].name)
    if gpu.is_in_use() or gpu.is_driver_started():
        return "CUDA has been started"
    if hasattr(distributed, "is_initialized") and distributed.is_initialized():
        return "a process group is initialized"
    subprocess._cleanup()  # type: ignore[attr-defined]  # reaps the children that nothing can ask about
    if supervisor.unreaped_descendants([*spared, getattr(tracker, "_pid", 0)]):
        return "a child process has not been waited for"  # a fork would be told that it exited with 0
    if signal.getitimer(signal.ITIMER_REAL)[0]:
        return "an alarm is set"
    if any(what == NATIVE_THREAD for what, _ in _made_by_own_code):
        questions.ask_child(int, THREAD_POOL_SECONDS)  # OpenBLAS ends its threads at a fork, and does no harm
        _attribute_resources()
    return min((*_findings, *(what for what, _ in _made_by_own_code)), default="")


def trial() -> str:
    """Say what a throwaway child cannot do with torch or CUDA, if there is anything."""
    torch: Any = sys.modules.get("torch")
    if not hasattr(torch, "ones"):
        return ""
    return _try_in_child("compute with torch", lambda: _compute(torch), THREAD_POOL_SECONDS) or _try_in_child(
        "use CUDA", lambda: _use_cuda(torch), questions.CUDA_SECONDS
    )


def native_state() -> Set[object]:
    """List the descriptors and threads."""
    return {*_list_descriptors(), *_list_native_threads()}


def reading_positions() -> Dict[int, int]:
    """Find where each file that is open for reading stands. A child that reads on moves it for the next."""
    found = (
        descriptor for descriptor, mode in _list_descriptors().items() if _is_only_read(descriptor, mode)
    )
    return {descriptor: os.lseek(descriptor, 0, os.SEEK_CUR) for descriptor in found}


def _attribute_resources() -> None:
    held = set(_list_resources())
    new = held - _seen
    if _is_own_code[-1]:
        harmless = (NVML, OPEN) if any(what == NVML for what, _ in new) else ()
        _made_by_own_code.update(resource for resource in new if resource[0] not in harmless)
    _made_by_own_code.intersection_update(held)
    _seen.clear()
    _seen.update(held)


def _list_resources() -> Iterator[Resource]:
    for descriptor, mode in _list_descriptors().items():
        if not (_is_only_read(descriptor, mode) or stat.S_ISCHR(mode) or stat.S_ISDIR(mode)):
            yield OPEN, descriptor
    for finalizer, info in list(weakref.finalize._registry.items()):  # type: ignore[attr-defined]
        if info.atexit:
            yield "something is to be cleaned up at the exit, such as a temporary folder", id(finalizer)
    for key in list(getattr(sys.modules.get("multiprocessing.util"), "_afterfork_registry", ())):
        yield "a lock, an event or a queue of multiprocessing exists", key[0]
    known = {str(getattr(thread, "native_id", "")) for thread in threading.enumerate()}
    for task in _list_native_threads() - known - {str(os.getpid())}:
        name = supervisor.read_proc("self/task/" + task, "comm")
        if not name.startswith("jemalloc"):  # pyarrow's allocator, which does without it
            yield NVML if name.startswith("cuda") else NATIVE_THREAD, task


def _list_descriptors() -> Dict[int, int]:
    modes = {}
    for descriptor in map(int, os.listdir("/dev/fd")):
        with contextlib.suppress(OSError):
            modes[descriptor] = os.fstat(descriptor).st_mode
    return modes


def _is_only_read(descriptor: int, mode: int) -> bool:
    return stat.S_ISREG(mode) and fcntl.fcntl(descriptor, fcntl.F_GETFL) & os.O_ACCMODE == os.O_RDONLY


def _list_native_threads() -> Set[str]:
    return set(os.listdir("/proc/self/task"))


def _list_threads() -> List[threading.Thread]:
    """List the threads that a test could miss. None needs tqdm's, or the one that rerunfailures starts."""

    def owner(thread: threading.Thread) -> str:
        return getattr(getattr(thread, "_target", None) or thread, "__module__", None) or ""

    others = (thread for thread in threading.enumerate() if thread is not threading.main_thread())
    return [thread for thread in others if not owner(thread).startswith(("pytest_rerunfailures", "tqdm."))]


def _compute(torch: Any) -> None:
    with torch.enable_grad():
        torch.ones(1 << 18, device="cpu", requires_grad=True).exp().sum()


def _use_cuda(torch: Any) -> None:
    if not gpu.loaded_driver() and torch.cuda.is_available():  # NVIDIA's has told `obstacle` at no cost
        torch.ones(1, device="cuda").item()
    with torch.enable_grad():  # autograd's threads start with the devices, and do not survive a fork either
        torch.ones(1, device="cpu", requires_grad=True).sum().backward()


def _try_in_child(what: str, action: Callable[[], None], seconds: float) -> str:
    problem = questions.ask_child(action, seconds)[1]
    return problem and "a forked child cannot {} ({})".format(what, problem)
