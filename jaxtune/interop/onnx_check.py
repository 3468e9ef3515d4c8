"""Running an exported model beside the policy that it was made from."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import jax
import numpy as np
import onnx
import onnxruntime

from jaxtune.core.errors import ConfigError
from jaxtune.core.types import PyTree
from jaxtune.envs.spaces import Box, Space, bounds_of

Act = Callable[..., list[jax.Array]]
"""From an agent and the model's inputs [rows, ...] to its outputs."""

Ports = dict[str, tuple[Space, np.dtype]]
"""A model's inputs or its outputs, by name: the space of one row, and the type."""

_MOST_ROWS, _FEWEST_ROWS, _MOST_NUMBERS = 256, 16, 10**6
_WIDEST = 1e6  # a bound beyond this stands for none
_TOLERANCE, _NUDGE = 1e-3, 1e-4
_ELSE = "Replace that in your module, or load the policy with jaxtune.load(...).policy()."


def check_acts_alike(model: onnx.ModelProto, act: Act, agent: PyTree, inputs: Ports) -> None:
    """Refuse a model that cannot be run, or that acts otherwise on random `inputs`."""
    rng, names = np.random.default_rng(0), [port.name for port in model.graph.output]
    size = sum(math.prod(space.shape) for space, _ in inputs.values())
    rows = min(max(_MOST_NUMBERS // size, _FEWEST_ROWS), _MOST_ROWS)
    session, act = _session_for(model), jax.jit(act)
    state: dict[str, np.ndarray] = {}
    if "state" in inputs:
        state["state"] = np.zeros((rows, *inputs["state"][0].shape), inputs["state"][1])
    for _ in range(3 if state else 1):
        feed = {name: _drawn(*port, rows, rng) for name, port in inputs.items()} | state
        with _refusing_what_cannot_run():
            found = session.run(None, feed)
            first = session.run(None, {name: x[:1] for name, x in feed.items()})
        with jax.default_matmul_precision("highest"):  # a GPU rounds more by default
            wanted = [np.asarray(x) for x in act(agent, *feed.values())]
            for nth, (name, right) in enumerate(zip(names, wanted, strict=True)):
                error = _error(found[nth], right)
                error[:1] = np.maximum(error[:1], _error(first[nth], right[:1]))
                if error.any():  # rounding alone may tip a tie, or be magnified
                    nudged = (act(x, *feed.values())[nth] for x in _nudged(agent, rng))
                    error -= 10 * np.max([_error(x, right, 0) for x in nudged], axis=0)
                if (error > 0).any():
                    row = int(error.argmax())
                    raise ConfigError(
                        f"as ONNX, the policy would give another {name} for {(error > 0).sum()} of "
                        f"{rows} random observations, such as {found[nth][row].ravel()[:4]} for "
                        f"{right[row].ravel()[:4]}, so no file is written. One of its operations "
                        f"means something else there. {_ELSE}"
                    )
        state = {"state": wanted[-1]} if state else {}


@contextmanager
def _refusing_what_cannot_run() -> Iterator[None]:
    try:
        yield
    except Exception as error:  # ONNX's errors share no base class
        cause = " ".join(str(error).split())[:300].rstrip(".")
        raise ConfigError(f"the policy does what ONNX cannot run: {cause}. {_ELSE}") from None


def _session_for(model: onnx.ModelProto) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4  # its errors are raised too
    with _refusing_what_cannot_run():
        onnx.checker.check_model(model, full_check=True)
        content = model.SerializeToString()
        return onnxruntime.InferenceSession(content, options, ["CPUExecutionProvider"])


def _drawn(space: Space, dtype: np.dtype, rows: int, rng: np.random.Generator) -> np.ndarray:
    """[rows, *shape] in the space: all over it, near zero, and on whole numbers, as ids are."""
    shape, (low, high) = (rows, *space.shape), (np.asarray(x, float) for x in bounds_of(space))
    if not isinstance(space, Box):
        return rng.integers(low.astype(int), high.astype(int), shape, endpoint=True).astype(dtype)

    def by_row(options: list[float]) -> np.ndarray:
        return rng.choice(options, (rows, *[1] * len(space.shape)))

    is_bounded = (low > -_WIDEST) & (high < _WIDEST)
    anywhere = rng.uniform(np.where(is_bounded, low, 0), np.where(is_bounded, high, 0), shape)
    near = np.clip(0, low, high) + by_row([0.3, 1, 3, 10]) * rng.normal(size=shape)
    drawn = np.where(is_bounded & (by_row([0, 1]) > 0), anywhere, near)
    is_whole = (by_row([0, 0, 1]) > 0) | (dtype.kind != "f")
    return np.clip(np.where(is_whole, drawn.round(), drawn), low, high).astype(dtype)


def _error(found: PyTree, right: np.ndarray, tolerance: float = _TOLERANCE) -> np.ndarray:
    """[rows]: how far beyond the `tolerance` each is, where the policy itself gives a number."""
    is_float = right.dtype.kind == "f"
    found, right = (np.asarray(x, float).reshape(len(right), -1) for x in (found, right))
    with np.errstate(invalid="ignore"):
        gap = abs(found - right) - is_float * tolerance * (1 + abs(right))
    return np.where(np.isfinite(right), np.nan_to_num(gap, nan=np.inf), 0).max(axis=1, initial=0)


def _nudged(agent: PyTree, rng: np.random.Generator) -> list[PyTree]:
    """The agent with its numbers changed a little, in two random directions and against them."""
    leaves, tree = jax.tree.flatten(agent)
    agents = []
    for _ in range(2):
        steps = [_NUDGE * rng.normal(size=np.shape(x)) for x in leaves]
        for sign in (1, -1):
            moved = [
                (x * (1 + sign * step)).astype(x.dtype) if x.dtype in (np.float32, float) else x
                for x, step in zip(leaves, steps, strict=True)
            ]
            agents.append(jax.tree.unflatten(tree, moved))
    return agents
