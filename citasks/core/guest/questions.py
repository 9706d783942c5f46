"""Keeps a parent fit to fork: a throwaway child answers the read-only questions that would start CUDA.

It is the code of torch's functions that is exchanged, so that no wrapper lives on under an imported name.
"""

import contextlib
import functools
import inspect
import os
import pickle
import select
import signal
import sys
import warnings
from typing import Any, Callable, Dict, List, Set, Tuple

from . import gpu, shutdown, wheel_guard

CUDA_SECONDS = 120.0  # a large host takes long to start CUDA
# A device's name and capability, and cuDNN's version, are found by way of its properties.
QUESTIONS = {"torch.__config__": ["show"], "torch.cuda": ["get_device_properties", "is_bf16_supported"]}
PLAIN = (str, int, float)

_originals: List[Tuple[Any, Any, Any]] = []  # each function, with its code and its keywords' defaults
_answers: Dict[str, Any] = {}
_starters: Set[str] = set()  # the files whose import would have left torch with CUDA started
_is_answering = True


class _Properties:
    """Stands for a device's properties, which cannot be pickled. In a test, it asks for the real ones."""

    def __init__(self, question: Callable[[], Any], known: Dict[str, Any]) -> None:
        self._question = question
        self._known = known

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        if _is_answering and name in self._known:
            return self._known[name]
        return getattr(_ask_here(self._question), name)

    def __repr__(self) -> str:
        return repr(_ask_here(self._question))


def note_import(name: str) -> None:
    for function_name in QUESTIONS.get(name, ()) if _is_answering else ():
        function: Any = getattr(sys.modules.get(name), function_name, None)
        if inspect.isfunction(function) and not function.__closure__:
            _originals.append((function, function.__code__, function.__kwdefaults__))
            function.__code__ = _relay.__code__
            function.__kwdefaults__ = {"_answer": functools.partial(_answer, function)}


def stop() -> None:
    """Give torch its functions back."""
    global _is_answering
    _is_answering = False
    for function, code, defaults in _originals:
        function.__code__, function.__kwdefaults__ = code, defaults


def catch_up(test_file: str) -> None:
    """Before a test, start CUDA if the imports would have. The test may be there to notice just that."""
    stop()
    if _starters and (_starters - wheel_guard.test_files or os.path.realpath(test_file) in _starters):
        _starters.clear()
        with contextlib.suppress(Exception):  # a test that needs CUDA meets the error itself
            sys.modules["torch.cuda"].init()


def ask_child(question: Callable[[], Any], seconds: float) -> Tuple[Any, str]:
    """Call a function in a throwaway child. Returns its result, or else what went wrong."""
    reader, writer = os.pipe()
    pid = os.fork()
    if not pid:
        try:
            stop()
            os.write(writer, pickle.dumps((question(), "")))
        except BaseException as error:
            problem = (str(error).strip() or repr(error)).splitlines()[0].partition(". ")[0][:200]
            os.write(writer, pickle.dumps((None, problem)))
        finally:
            shutdown.kill_self()
    os.close(writer)
    try:
        if not select.select([reader], [], [], seconds)[0]:
            return None, "it hung"
        reply = os.read(reader, select.PIPE_BUF * 16)
        return pickle.loads(reply) if reply else (None, "it crashed")
    finally:
        os.close(reader)
        os.kill(pid, signal.SIGKILL)
        os.waitpid(pid, 0)


def _relay(*arguments: Any, _answer: Any, **keywords: Any) -> Any:
    return _answer(*arguments, **keywords)


def _answer(function: Any, *arguments: Any, **keywords: Any) -> Any:
    question = functools.partial(function, *arguments, **keywords)
    if gpu.is_in_use() or gpu.is_driver_started():
        return _ask_here(question)
    key = repr((question, [variable for variable in os.environ.items() if "_DEVICE" in variable[0]]))
    if key not in _answers:
        _answers[key] = ask_child(lambda: _describe_answer(question), CUDA_SECONDS)[0]
    if _answers[key] is None:
        return _ask_here(question)
    answer, has_started_cuda = _answers[key]
    if has_started_cuda:
        _starters.add(_find_importing_file())
    return _Properties(question, answer) if isinstance(answer, dict) else answer


def _ask_here(question: Callable[[], Any]) -> Any:
    stop()
    return question()


def _describe_answer(question: Callable[[], Any]) -> Tuple[Any, bool]:
    with warnings.catch_warnings(record=True) as caught:
        answer = question()
    if caught:
        raise RuntimeError("the asker must get this warning")
    if not isinstance(answer, PLAIN):
        members = inspect.getmembers(answer, lambda value: isinstance(value, PLAIN))
        # Workers share a parent only if their GPUs are of one model, so these hold for them all.
        answer = {name: value for name, value in members if not name.startswith(("pci_", "uuid"))}
    return answer, gpu.is_in_use()


def _find_importing_file() -> str:
    frame: Any = sys._getframe()
    while frame.f_code.co_name != "<module>" and frame.f_back:
        frame = frame.f_back
    return os.path.realpath(str(frame.f_code.co_filename))
