"""Seed users' code, and leave the random streams of every thread as they were."""

import random
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from functools import cache
from typing import Any

import numpy as np
import torch
from torch._decomp import decomposition_table
from torch.utils._python_dispatch import TorchDispatchMode
from tqdm import TMonitor

_SEEDS = 2**62
_lending = threading.RLock()
_seed_source: ContextVar[np.random.Generator | None] = ContextVar("seed_source", default=None)


def next_seed() -> int:
    """For a perturbation with no seed of its own: from `private_seeds`, or else from torch."""
    source = _seed_source.get()
    return int(torch.randint(_SEEDS, ()) if source is None else source.integers(_SEEDS))


@contextmanager
def private_seeds(seed: int) -> Iterator[None]:
    """Make `next_seed` follow `seed`, in this thread alone."""
    token = _seed_source.set(np.random.default_rng(seed))
    try:
        yield
    finally:
        _seed_source.reset(token)


@contextmanager
def seeded_draws(seed: int, *, numpy_and_python: bool = False) -> Iterator[Callable[[], bool]]:
    """Seed what this thread draws from torch. Yields a test of whether anything was drawn.

    The global generators are borrowed only if no other thread could be using them. Those of NumPy
    and Python have no private form, so with `numpy_and_python` they are borrowed even then.
    """
    with ExitStack() as stack:
        if all(_is_harmless(thread) for thread in threading.enumerate()):
            stack.enter_context(borrowed_generators(seed))
            before = _global_states()
            yield lambda: _global_states() != before
        else:
            if numpy_and_python:
                stack.enter_context(_lending)
                _borrow_numpy_and_python(stack, seed)
            private = stack.enter_context(_PrivateGenerators(seed))
            yield lambda: private.has_drawn


@contextmanager
def borrowed_generators(seed: int, *, idle_devices: bool = False) -> Iterator[None]:
    """Seed every global generator, for one thread at a time, and put them back afterwards.

    Args:
        idle_devices: Also seed accelerators that have not started yet, as a training may use them.
    """
    with _lending, ExitStack() as stack:
        _borrow_numpy_and_python(stack, seed)
        own_seed = torch.initial_seed()
        stack.callback(torch.set_rng_state, torch.get_rng_state())
        torch.default_generator.manual_seed(seed)
        backend: Any
        for backend in (torch.cuda, torch.xpu):
            if backend.is_initialized():
                stack.callback(backend.set_rng_state_all, backend.get_rng_state_all())
                backend.manual_seed_all(seed)
            elif idle_devices:
                # Asking for a state would start the device. It would have had the CPU's seed.
                stack.callback(backend.manual_seed_all, own_seed)
                backend.manual_seed_all(seed)
        if torch.backends.mps.is_available():
            stack.callback(torch.mps.set_rng_state, torch.mps.get_rng_state())
            torch.mps.manual_seed(seed)
        yield


def _global_states() -> list[Any]:
    states = [torch.get_rng_state()]
    backend: Any
    for backend in (torch.cuda, torch.xpu):
        states += backend.get_rng_state_all() if backend.is_initialized() else []
    states += [torch.mps.get_rng_state()] if torch.backends.mps.is_available() else []
    return [*get_numpy_and_python_states(), *(state.numpy().tobytes() for state in states)]


def get_numpy_and_python_states() -> list[Any]:
    """Return the states of both global generators, in a form that `==` compares."""
    _, words, *counters = np.random.get_state()  # noqa: NPY002
    return [random.getstate(), np.asarray(words).tobytes(), counters]


def _is_harmless(thread: threading.Thread) -> bool:
    return thread is threading.current_thread() or isinstance(thread, TMonitor)


def _borrow_numpy_and_python(stack: ExitStack, seed: int) -> None:
    stack.callback(random.setstate, random.getstate())
    stack.callback(np.random.set_state, np.random.get_state())  # noqa: NPY002
    random.seed(seed)
    np.random.seed(seed % 2**32)  # noqa: NPY002


class _PrivateGenerators(TorchDispatchMode):
    """Hands a private generator to each random operation. Dispatch modes are thread-local."""

    supports_higher_order_operators = True

    def __init__(self, seed: int) -> None:
        super().__init__()
        self.has_drawn = False
        self._generator_on = cache(lambda device: torch.Generator(device).manual_seed(seed))

    @classmethod
    def ignore_compile_internals(cls) -> bool:
        """Otherwise `torch.compile` gives up on the user's model for good."""
        return True

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        is_random = torch.Tag.nondeterministic_seeded in getattr(func, "tags", ())
        if not is_random or kwargs.get("generator") or torch.Generator in map(type, args):
            return func(*args, **kwargs)
        if not _takes_generator(func.overloadpacket):
            return self._call_without_generator(func, args, kwargs)
        self.has_drawn = True
        devices = (each.device for each in args if isinstance(each, torch.Tensor))
        device = kwargs.get("device") or next(devices, torch.device("cpu"))
        return func.overloadpacket(*args, **kwargs | {"generator": self._generator_on(device)})

    def _call_without_generator(self, func: Any, args: Any, kwargs: Any) -> Any:
        """Decompose `func` into operators that take a generator, or else seed the global ones."""
        with self:
            outputs = func.decompose(*args, **kwargs)
        if outputs is not NotImplemented:
            return outputs
        names = (argument.name for argument in func._schema.arguments)
        arguments = dict(zip(names, args, strict=False)) | kwargs
        has_dropout = any("dropout" in argument.name for argument in func._schema.arguments)
        # Fused attention and RNN kernels are tagged as random even when their dropout is off.
        rate = arguments.get("dropout_p", arguments.get("dropout", 0))
        if arguments.get("train") is False or (has_dropout and not rate):
            return func(*args, **kwargs)
        if func.overloadpacket is torch.ops.aten.native_dropout:
            with self:
                return decomposition_table[func](arguments["input"], arguments["p"], True)
        self.has_drawn = True
        generator = self._generator_on(torch.device("cpu"))
        with borrowed_generators(int(torch.randint(_SEEDS, (), generator=generator, device="cpu"))):
            return func(*args, **kwargs)


@cache
def _takes_generator(operation: Any) -> bool:
    schemas = (getattr(operation, name)._schema for name in operation.overloads())
    return any(each.name == "generator" for schema in schemas for each in schema.arguments)
