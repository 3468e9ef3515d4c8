"""``jaxtune evaluate --gif``: writing an episode's frames to a file."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np
from PIL import Image

from jaxtune.core.errors import ConfigError, users_code
from jaxtune.core.parsing import shown
from jaxtune.engine.evaluate import Frame

_SHORTEST_FRAME_MS = 20  # browsers slow down shorter ones
_MOST_FRAMES = 1024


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
