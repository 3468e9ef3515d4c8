"""An episode as an animated GIF."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np
from PIL import Image

from jaxtune.core.errors import ConfigError, users_code

_MILLISECONDS_A_FRAME = 80


def write_gif(path: Path, images: Iterable[np.ndarray]) -> int:
    """`images` are uint8 [height, width, 3]. Returns their number."""
    with users_code("the environment's render"):
        frames = [Image.fromarray(np.asarray(image, np.uint8)).quantize() for image in images]
    try:
        frames[0].save(
            path,
            "GIF",
            save_all=True,
            append_images=frames[1:],
            duration=_MILLISECONDS_A_FRAME,
            loop=0,
        )
    except OSError as error:
        raise ConfigError(f"cannot write {path}: {error.strerror}. Name another file.") from None
    return len(frames)
