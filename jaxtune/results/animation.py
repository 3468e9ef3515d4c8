"""An episode as an animated GIF."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np
from PIL import Image

from jaxtune.core.errors import ConfigError, users_code

_FRAME_MS = 80


def write_gif(path: Path, images: Iterable[np.ndarray]) -> int:
    """Save uint8 [height, width, 3] images as a looping GIF, and return their number."""
    with users_code("the environment's render"):
        frames = [Image.fromarray(np.asarray(image, np.uint8)).quantize() for image in images]
    first, rest = frames[0], frames[1:]
    try:
        first.save(path, "GIF", save_all=True, append_images=rest, duration=_FRAME_MS, loop=0)
    except OSError as error:
        raise ConfigError(f"cannot write {path}: {error.strerror}. Name another file.") from None
    return len(frames)
