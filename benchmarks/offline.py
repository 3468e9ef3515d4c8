"""The wheels that accelerator.py needs on a machine that has JAX and no network."""

import subprocess
import sys
import tomllib
from importlib.metadata import distributions

import harness
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

FOR_TESTS = ["hypothesis", "pytest", "pytest-timeout", "pytest-xdist"]
# JAX with what it brings, which must stay as that machine has it.
OF_JAX = ["jax", "jaxlib", "ml-dtypes", "numpy", "opt-einsum", "scipy"]
# Orbax asks for this to write to Google's cloud. With what it needs, it takes 16 MB.
UNUSED = ["gcsfs"]


def pins(requirements, without, path):
    """These and all that they need, at the versions installed on this path."""
    without = {canonicalize_name(name) for name in without}
    found, seen, waiting = set(), set(), [(text, "") for text in requirements]
    while waiting:
        text, extra = waiting.pop()
        wanted = Requirement(text)
        name = canonicalize_name(wanted.name)
        applies = wanted.marker is None or wanted.marker.evaluate({"extra": extra})
        if name in without or not applies or text in seen:
            continue
        seen.add(text)
        installed = next(iter(distributions(name=name, path=path)), None)
        if installed is None:
            sys.exit(f"{name} is missing here. Install jaxtune's test extra.")
        found.add(f"{name}=={installed.version}")
        waiting += [(need, x) for need in installed.requires or [] for x in ("", *wanted.extras)]
    return found


def download(folder, without):
    """rejax has a subfolder, because it needs an older gymnax than jaxtune does."""
    if any(folder.glob("**/*.whl")):
        sys.exit(f"{folder} has wheels already. Delete it, as two versions cannot be installed.")
    harness.prepare_rejax()
    project = tomllib.loads((harness.HERE.parent / "pyproject.toml").read_text())["project"]
    without = [*OF_JAX, *UNUSED, *without]
    ours = pins([*project["dependencies"], *FOR_TESTS], without, sys.path)
    theirs = pins(["rejax"], without, [str(harness.REJAX), *sys.path]) - ours
    pip = [sys.executable, "-m", "pip", "download", "-q", "--no-deps", "--only-binary=:all:"]
    for place, wanted in [(folder, ours), (folder / "rejax", theirs)]:
        subprocess.run([*pip, "--dest", place, *sorted(wanted)], check=True)
    return sum(wheel.stat().st_size for wheel in folder.glob("**/*.whl"))
