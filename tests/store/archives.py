"""The run folders that earlier releases wrote, one archive a release. None is ever regenerated.

Most runs are there twice: `NAME/interrupted`, and `NAME/finished`, as the same release went on to
finish it. `tar tf` lists them. `format-1` is release 0.1.0.
"""

import tarfile
from functools import cache
from pathlib import Path

HERE = Path(__file__).parent


@cache
def files_of(release: str) -> dict[Path, bytes]:
    with tarfile.open(HERE / f"{release}.tar.xz") as archive:
        return {Path(entry.name): archive.extractfile(entry).read() for entry in archive}


def unpack(name: str, to: str | Path | None = None) -> Path:
    """Write out a folder or a file, such as "format-1/pb2/finished", and give its absolute path.

    It goes to `to`, or else under its own last name into the working folder.
    """
    wanted = Path(name)
    target = Path(to or wanted.name).absolute()
    found = {k: v for k, v in files_of(wanted.parts[0]).items() if k.is_relative_to(wanted)}
    assert found, f"no archive holds {name}"
    for path, content in found.items():
        copy = target / path.relative_to(wanted)
        copy.parent.mkdir(parents=True, exist_ok=True)
        copy.write_bytes(content)
    return target
