"""`RandomState`, and the one that each device has."""

import functools
import inspect
import os
from collections.abc import Callable
from typing import Any, Concatenate, ParamSpec, TypeVar

from ringway.array._base import context
from ringway.array._base.context import Context
from ringway.array._base.ndarray import ndarray
from ringway.array.random import _choosing, _drawing
from ringway.array.random._distributions import Distributions
from ringway.array.random._philox import Philox4x3210

P = ParamSpec("P")
R = TypeVar("R")


class RandomState(Distributions):
    """NumPy's older interface. It draws on the parameters' device, or else the current one."""

    __module__ = "ringway.array.random"

    def __init__(self, seed: Any = None, method: None = None) -> None:
        if method is not None:
            raise NotImplementedError(
                f"method must be None, as Philox is the only generator, not {method!r}"
            )
        self.seed(seed)

    def seed(self, seed: Any = None) -> None:
        """Start again from a seed. With None, the system gives one."""
        self._bits = seed if isinstance(seed, Philox4x3210) else Philox4x3210(seed)

    def rand(self, *size: int, dtype: Any = float) -> ndarray:
        """Uniform values in [0, 1)."""
        return self.random(size, dtype)

    def randn(self, *size: int, dtype: Any = float) -> ndarray:
        """Standard normal values."""
        return self.standard_normal(size, dtype)

    def random_sample(self, size: Any = None, dtype: Any = float) -> ndarray:
        """Uniform values in [0, 1)."""
        return self.random(size, dtype)

    def randint(self, low: Any, high: Any = None, size: Any = None, dtype: Any = int) -> ndarray:
        """Uniform integers in [low, high), or in [0, low)."""
        return _drawing.integers(self._bits, low, high, size, dtype)

    def random_integers(self, low: Any, high: Any = None, size: Any = None) -> ndarray:
        """Uniform integers in [low, high], or in [1, low]."""
        low, high = (1, low) if high is None else (low, high)
        return _drawing.integers(self._bits, low, high, size, int, endpoint=True)

    def tomaxint(self, size: Any = None) -> ndarray:
        """Uniform integers in [0, 2**63)."""
        return self.randint(2**63, size=size)

    def choice(self, a: Any, size: Any = None, replace: bool = True, p: Any = None) -> ndarray:
        """Items of a vector `a`, or of `arange(a)`, with the chances `p`."""
        a = _drawing.operand(a)
        if getattr(a, "ndim", 0) > 1:
            raise ValueError(f"a must have one dimension, not the shape {a.shape}")
        return _choosing.choice(self._bits, a, size, replace, p)

    def permutation(self, a: Any) -> ndarray:
        """The rows of `a`, or `arange(a)`, in a random order."""
        return _choosing.permutation(self._bits, a)

    def shuffle(self, a: ndarray) -> None:
        """Put the rows of `a` in a random order, in place."""
        _choosing.shuffle(self._bits, a)


_states: dict[Context, RandomState] = {}


def get_random_state() -> RandomState:
    """The current device's `RandomState`. A new one takes its seed from CUPY_SEED, if set."""
    here = context.current()
    return _states.get(here) or _states.setdefault(here, RandomState(_seed_from_environment()))


def _seed_from_environment() -> int | None:
    text = os.environ.get("CUPY_SEED", "").strip()
    if text and not text.isdecimal():
        raise ValueError(f"CUPY_SEED must be an integer of at least 0, not {text!r}")
    return int(text) if text else None


def set_random_state(rs: RandomState) -> None:
    """Replace the current device's `RandomState`."""
    if not isinstance(rs, RandomState):
        raise TypeError(f"the random state must be a RandomState, not {type(rs).__name__}")
    _states[context.current()] = rs


def reset_states() -> None:
    """Forget every device's `RandomState`."""
    _states.clear()


def seed(seed: Any = None) -> None:
    """Seed the current device's `RandomState`."""
    get_random_state().seed(seed)


def function(method: Callable[Concatenate[RandomState, P], R]) -> Callable[P, R]:
    """A method, as a function that calls it on the current device's state."""

    @functools.wraps(method)
    def call(*args: P.args, **kwargs: P.kwargs) -> R:
        return method(get_random_state(), *args, **kwargs)

    unbound = inspect.signature(method)
    vars(call)["__signature__"] = unbound.replace(parameters=[*unbound.parameters.values()][1:])
    call.__module__, call.__qualname__ = "ringway.array.random", method.__name__
    return call
