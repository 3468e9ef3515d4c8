"""XLA's options for a CPU, by how long a program will run."""

import os
from typing import Any

import jax

CompilerOptions = dict[str, Any]

_LEVEL = "xla_backend_optimization_level"


def cpu_options(is_brief: bool) -> CompilerOptions:
    """There are none if the user has chosen a level."""
    if _LEVEL in os.environ.get("XLA_FLAGS", ""):
        return {}
    # Beyond these settings LLVM compiles for longer, and the programs run no faster. Options
    # for cheaper passes, vector width, unrolling or more threads gain no more than noise.
    if not is_brief:
        return {_LEVEL: 1}
    options: CompilerOptions = {_LEVEL: 0, "xla_cpu_opt_preset": "CPU_OPT_PRESET_FAST_COMPILE"}
    if jax.__version_info__ < (0, 11):  # twice as quick to compile, but slow in training
        options["xla_cpu_use_fusion_emitters"] = False
    return options
