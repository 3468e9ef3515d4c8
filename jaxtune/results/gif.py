"""``jaxtune evaluate --gif``: one episode, as its environment draws it."""

from collections.abc import Iterable, Iterator
from contextlib import closing
from dataclasses import replace
from functools import partial
from pathlib import Path

import jax
import numpy as np
from PIL import Image

from jaxtune.core.errors import ConfigError, users_code
from jaxtune.core.parsing import shown
from jaxtune.engine import host_steps
from jaxtune.engine.evaluate import EvalAgent, EvalLoop
from jaxtune.engine.slots import Slots
from jaxtune.envs.host.factory import HostEnv
from jaxtune.envs.host.rows import StepBatch

_FRAME_MS, _SHORTEST_FRAME_MS = 80, 20  # browsers slow down shorter ones
_MOST_FRAMES = 1024

Frame = tuple[object, float]
"""An image, and for how many milliseconds it is shown."""


def compiled_frames(loop: EvalLoop, eval_agent: EvalAgent) -> Iterator[Frame]:
    env = loop.scoring.env
    if not (render := getattr(getattr(env, "original", None), "render", None)):
        raise ConfigError(
            "--gif needs an environment with a render method, such as Battle or a Gymnasium one. "
            "For a task that Gymnasium has too, add --env gymnasium:<id>."
        )
    eval_agent = eval_agent._replace(steps=np.array([1, 0], np.uint32))
    begin = jax.jit(lambda params, *arguments: replace(loop, env_params=params).begin(*arguments))
    playing = begin(env.params, eval_agent, True)
    step = jax.jit(lambda params, *arguments: replace(loop, env_params=params).step(*arguments))
    for t in range(loop.scoring.max_steps + 1):
        state = playing.episodes.state[0] if env.teams else playing.episodes.state
        yield render(jax.tree.map(lambda x: x[0], jax.device_get(state))), _FRAME_MS
        if not playing.going[0]:
            return
        playing = step(env.params, eval_agent.agent, {}, playing, t)


def host_frames(loop: EvalLoop, eval_agent: EvalAgent, seed: int) -> Iterator[Frame]:
    """A copy plays in this process, so that its images need not travel."""
    source, (shapes, like) = loop.scoring.env, host_steps.evaluation_shapes(loop)
    assert isinstance(source, HostEnv)
    agent = jax.tree.map(lambda x: x[None], eval_agent)
    predict = partial(jax.jit(partial(host_steps.predict, loop)), agent, {})
    state, rows = Slots.for_one_member().zeros(shapes), np.zeros((1, *like.shape), np.float32)
    setup, step = source.setup(1, False, None), StepBatch.of(rows)
    with closing(source.factory.make_to_draw()) as env:
        duration = 1000 / (getattr(env, "metadata", {}).get("render_fps") or 1000 / _FRAME_MS)
        playing = setup.playing(env, rows[0, 0])
        playing.reset(seed)
        yield env.render(), duration
        for t in range(loop.scoring.max_steps):
            step.flag[:] = host_steps.STEPPED if t else host_steps.STARTED
            state, chosen, _ = predict(state, rows)
            chosen = np.reshape(chosen, (1, setup.n_agents, *source.spaces.action.shape))
            playing.step(setup.for_copies(chosen)[0], False)
            yield env.render(), duration
            if step.terminated.any() or step.truncated.any():
                return


def write_gif(path: Path, frames: Iterable[Frame]) -> int:
    """Save a looping GIF, and return the number of frames. Of a long one, only some are kept."""
    kept: list[Image.Image] = []
    every, count, shown_for = 1, 0, 0.0
    with users_code("drawing the environment"):
        for image, duration in frames:
            if np.ndim(image) not in (2, 3):  # type: ignore[arg-type]
                problem = f"its render gives {shown(image)}, and no image."
                raise ConfigError(f"{problem} Make it return an array, as in the mode rgb_array.")
            if count % every == 0:
                kept.append(Image.fromarray(np.asarray(image, np.uint8)).quantize())
            count += 1
            if len(kept) > _MOST_FRAMES:
                kept, every = kept[::2], 2 * every
            shown_for = max(duration * every, _SHORTEST_FRAME_MS)
    first, *rest = kept
    try:
        first.save(path, "GIF", save_all=True, append_images=rest, duration=shown_for, loop=0)
    except OSError as error:
        raise ConfigError(f"cannot write {path}: {error.strerror}. Name another file.") from None
    return count
