"""Gives each forked test its own random numbers, as a new interpreter has, unless a seed was set."""

import pickle
import random
import sys
import weakref
from typing import Any, Callable, Dict, List

_is_in_test = False
_generators: Dict[str, Any] = {}  # the global ones, by their module
_unseeded: Any = weakref.WeakValueDictionary()  # the objects of `random.Random` that have no seed, by id
_on_unseeded: List[Callable[[], None]] = []


class _Twister:
    """The global generator of `random` or of numpy. Its state does not tell whether it was seeded."""

    def __init__(self, module: Any, getter: str, setter: str) -> None:
        self.seed: object = None
        self.reseed = module.seed
        self._seeds_by_state: Dict[bytes, object] = {}  # for code that saves the state, and restores it later
        _observe(module, "seed", self._note_seed)
        _observe(module, getter, self._note_saving)
        _observe(module, setter, self._note_restoring)

    def _note_seed(self, result: object, seed: object = None, *_: object) -> None:
        self.seed = None if seed is None else repr(seed)

    def _note_saving(self, state: object, *_: object) -> None:
        self._seeds_by_state[pickle.dumps(state)] = self.seed

    def _note_restoring(self, result: object, state: object) -> None:
        key = pickle.dumps(state)
        self.seed = self._seeds_by_state.get(key, key)


class _Torch:
    """The generator for the CPU. Those for GPUs are made with CUDA's start, which is after the fork."""

    def __init__(self, torch: Any) -> None:
        self._generator = torch.default_generator
        self.reseed = self._generator.seed
        self._note_random_seed(self._generator.initial_seed())
        _observe(torch, "seed", self._note_random_seed)
        torch.random.seed = torch.seed

    @property
    def seed(self) -> object:
        seed = self._generator.initial_seed()
        return None if seed == self._random_seed else seed

    def _note_random_seed(self, seed: int) -> None:
        self._random_seed = seed


def watch(on_unseeded_object: Callable[[], None]) -> None:
    """Begin to note seeds. `note_import` must then be told of each module that is loaded.

    numpy's generator objects are out of reach, so `on_unseeded_object` hears when one is made without a seed.
    """
    _on_unseeded.append(on_unseeded_object)
    _generators["random"] = _Twister(random, "getstate", "setstate")
    _observe(random.Random, "seed", _note_object_seed)
    _observe(random.Random, "setstate", _note_object_seed)
    for name in ("numpy.random", "torch"):
        note_import(name)


def note_import(name: str) -> None:
    module: Any = None if _is_in_test or name in _generators else sys.modules.get(name)
    if name == "torch" and hasattr(module, "default_generator"):
        _generators[name] = _Torch(module)
    elif name == "numpy.random" and hasattr(module, "get_state"):
        _generators[name] = _Twister(module, "get_state", "set_state")
        if hasattr(module, "bit_generator"):  # since numpy 1.17
            _observe(module.bit_generator, "randbits", lambda *_: _on_unseeded[0]())


def current() -> Dict[str, object]:
    """Return the seed of each global generator that has been given one."""
    return {name: generator.seed for name, generator in _generators.items() if generator.seed is not None}


def begin_test(random_state: Any) -> None:
    """Call it in a test's child, with the state that `random` had before Python reseeded it at the fork."""
    global _is_in_test
    _is_in_test = True
    random.setstate(random_state)
    for generator in _generators.values():
        if generator.seed is None:
            generator.reseed()
    for unseeded in list(_unseeded.values()):
        random.Random.seed(unseeded)


def _note_object_seed(result: object, generator: Any, seed: object = None, *_: object) -> None:
    if seed is None:
        _unseeded[id(generator)] = generator
    else:
        _unseeded.pop(id(generator), None)


def _observe(owner: Any, name: str, note: Callable[..., None]) -> None:
    """Wrap a function, so that `note` gets the result and the arguments of each call outside a test."""
    function = getattr(owner, name)

    def observed(*arguments: Any, **keywords: Any) -> Any:
        result = function(*arguments, **keywords)
        if not _is_in_test:
            note(result, *arguments, *keywords.values())
        return result

    # Under these names pickle finds it.
    is_class = isinstance(owner, type)
    observed.__module__ = owner.__module__ if is_class else owner.__name__
    observed.__qualname__ = "{}.{}".format(owner.__name__, name) if is_class else name
    observed.__name__, observed.__doc__ = name, function.__doc__
    setattr(owner, name, observed)
