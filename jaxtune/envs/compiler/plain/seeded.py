"""Generators with a fixed seed. What they draw is a constant, so the real ones draw it."""

import copy
import pickle
from typing import Any

from jaxtune.envs.compiler.plain.hooks import is_constant, natively, refuse, with_a_fixed_seed


def _first_state(maker: str, seed: Any) -> bytes:
    return pickle.dumps(with_a_fixed_seed(maker, seed))


def _drawn(state: bytes, name: str, args: Any, kwargs: Any) -> tuple[bytes, Any]:
    generator = pickle.loads(state)
    if name == "shuffle":
        args = copy.copy(args[0]), *args[1:]
    result = getattr(generator, name)(*args, **kwargs)
    return pickle.dumps(generator), args[0] if name == "shuffle" else result


class Seeded:
    """It can be followed for as long as it is known how much it has drawn."""

    def __init__(self, maker: str, seed: Any) -> None:
        self._state = natively(_first_state, maker, seed)

    def __getattr__(self, name: str) -> Any:
        def draw(*args: Any, **kwargs: Any) -> Any:
            if name in ("spawn", "seed") or not is_constant((self._state, args, kwargs)):
                refuse("draws with a fixed seed in every episode", "Draw from self.np_random.")
            self._state, result = natively(_drawn, self._state, name, args, kwargs)
            if name != "shuffle":
                return result
            args[0][:] = result
            return None

        return draw
