"""Which calls of a library only compute, and which have an effect or read the world outside."""

import datetime
import inspect
import logging
import sys
from collections.abc import Iterator
from types import FunctionType, MethodType, ModuleType

import numpy as np

from jaxtune.core.signatures import signature
from jaxtune.envs.compiler.symbolic import heap
from jaxtune.envs.compiler.symbolic.values import Bound, Choice, Closure, Items, Ref, Value

_COMPUTING = ("numpy", "math", "cmath", "pandas", "datetime", "itertools", "statistics", "bisect")
_NEVER_READ = ("builtins", "scipy", "logging", "jax", "torch", "sklearn", "uuid")
# Their helpers and methods are plain enough to be read, and so are these functions.
_READ_IN_SCIPY = ("scipy.optimize", "scipy.stats", "scipy._lib")
_SOLVERS = ("minimize_scalar", "newton")
_SEEDS = frozenset({"rng", "seed", "random_state"})
_BUILT_IN = ("str", "repr", "format", "chr", "ord", "bin", "hex", "issubclass", "complex", "bytes")
_WITH_AN_EFFECT_NAMES = """
    save savez savez_compressed savetxt load loadtxt genfromtxt fromfile tofile memmap dump
    seterr set_printoptions put putmask put_along_axis place copyto fill_diagonal at setflags
    insort insort_left insort_right nditer count cycle repeat sample plot hist info set_option
    eval query update pop insert samples kde_random boxplot isetitem fromregex seterrcall
    setbufsize setfield partition resize byteswap as_strided show_config show_runtime
    show_versions style online tee vectorize frompyfunc
"""
WITH_AN_EFFECT = frozenset(_WITH_AN_EFFECT_NAMES.split())
_MODULES_WITH_AN_EFFECT = (
    *("numpy.random", "numpy.matlib", "numpy.testing", "numpy.ctypeslib", "numpy.f2py"),
    *("numpy.lib.format", "numpy.lib._format", "numpy.lib.npyio", "numpy.lib._npyio"),
    *("scipy.io", "scipy.datasets", "scipy.odr", "scipy.fft._backend", "scipy.stats._qmc"),
    *("pandas.io", "pandas.plotting", "pandas._config", "pandas.util", "pandas._testing"),
)
_ONLY_WITHOUT = {
    "numpy": ("count", "repeat", "insert", "partition", "resize"),
    "pandas": ("count", "repeat", "partition"),
}
CONVERSIONS = (
    "to_numpy",
    "to_list",
    "to_dict",
    "to_frame",
    "to_series",
    "to_datetime",
    "to_numeric",
    "to_timedelta",
    "to_pydatetime",
    "to_period",
    "to_timestamp",
)


def library_of(function: object) -> str:
    owner = getattr(function, "__self__", None)
    if isinstance(function, np.ufunc):
        return "numpy"
    if owner is not None and not isinstance(owner, ModuleType):
        return (owner if isinstance(owner, type) else type(owner)).__module__
    module = getattr(function, "__module__", None)
    return module or getattr(function, "__objclass__", type(function)).__module__


def only_computes(function: object) -> bool:
    module, name = library_of(function).lstrip("_"), getattr(function, "__name__", "")
    library, owner = module.partition(".")[0], getattr(function, "__self__", None)
    if isinstance(owner, Iterator) or isinstance(function, np.vectorize):
        return False
    if _calls_python(function) or _calls_python(owner):
        return False
    if library == "builtins":
        return name in _BUILT_IN or isinstance(owner, str | bytes | int | float | range | slice)
    if module.startswith(_MODULES_WITH_AN_EFFECT) or name.startswith(("read_", "_")):
        return False
    if name.startswith("to_") and name not in CONVERSIONS:
        return False
    if name in WITH_AN_EFFECT and name not in _ONLY_WITHOUT.get(library, ()):
        return False
    return library in _COMPUTING or (library == "scipy" and _computes_in_scipy(function))


def _computes_in_scipy(function: Value) -> bool:
    """A method may change its object, and what takes a seed draws random numbers."""
    try:
        is_random = bool(_SEEDS & {*signature(function).parameters})
    except ValueError:  # it is written in C
        is_random = False
    return "." not in getattr(function, "__qualname__", ".") and not is_random


def _is_read_in_scipy(function: object) -> bool:
    module, name = library_of(function), getattr(function, "__name__", "")
    package = sys.modules.get(".".join(module.split(".")[:2]))
    is_public = inspect.isfunction(function) and getattr(package, name, None) is function
    return module.startswith(_READ_IN_SCIPY) and (name in _SOLVERS or not is_public)


def _calls_python(function: object) -> bool:
    """As what ``np.frompyfunc`` makes does."""
    return isinstance(function, np.ufunc) and function.__name__.endswith("(vectorized)")


def is_read(function: object) -> bool:
    """Whether it is Python that is interpreted, and no library that is called."""
    library = library_of(function).partition(".")[0]
    is_library = library in (*_COMPUTING, *_NEVER_READ) and not _is_read_in_scipy(function)
    return isinstance(function, FunctionType | MethodType | type) and not is_library


def is_todays_date(function: object, args: list[Value]) -> bool:
    owner, name = getattr(function, "__self__", None), getattr(function, "__name__", "")
    if any(isinstance(arg, str) and arg in ("now", "today") for arg in args[:2]):
        return name in ("datetime64", "Timestamp", "Period", "to_datetime", "date_range")
    is_a_class = isinstance(owner, type) and library_of(function).startswith(_COMPUTING)
    is_date = isinstance(owner, type) and issubclass(owner, datetime.date)
    return (is_a_class or is_date) and name in ("now", "utcnow", "today")


def is_silent_logging(function: object) -> bool:
    owner, name = getattr(function, "__self__", None), getattr(function, "__name__", "")
    logger = logging.root if function in (logging.debug, logging.info) else owner
    level = logging.getLevelNamesMapping().get(name.upper())
    return (
        isinstance(logger, logging.Logger) and bool(level) and not logger.isEnabledFor(level or 0)
    )


def has_an_effect(value: Value, depth: int = 2) -> bool:
    """Whether a library would call it, or use it up, behind the interpreter's back."""
    if isinstance(value, Closure | Bound | Items | Iterator):
        return True
    if isinstance(value, Ref) and issubclass(value.kind, (*heap.SEQUENCES, dict)):
        value = heap.read(value)
    elif isinstance(value, Ref):
        return inspect.isfunction(value.kind.__call__)
    if isinstance(value, Choice):
        value = value.options
    if isinstance(value, tuple | dict):
        parts = value.values() if isinstance(value, dict) else value
        return depth > 0 and any(has_an_effect(part, depth - 1) for part in parts)
    return callable(value) and not isinstance(value, type) and not only_computes(value)
