"""Writing a file that the user has named."""

from pathlib import Path

from jaxtune.core.errors import ConfigError


def write_for_the_user(path: Path, content: bytes) -> None:
    """Its folder is made if need be."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
    except OSError as error:
        raise ConfigError(f"cannot write {path}: {error.strerror}. Name another file.") from None
