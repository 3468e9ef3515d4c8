"""Where jaxtune keeps what it can make again."""

import os
from pathlib import Path


def cache_folder(*inside: str) -> Path:
    """It is made if need be. Raises OSError."""
    try:
        caches = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    except RuntimeError as error:  # a user without a home
        raise OSError(str(error)) from error
    folder = caches.joinpath("jaxtune", *inside)
    folder.mkdir(parents=True, exist_ok=True)
    return folder
