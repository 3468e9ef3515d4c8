"""The built-in samplers and schedulers, by the names that an experiment gives them."""

from jaxtune.core.sections import Settings
from jaxtune.search.protocols import Sampler
from jaxtune.search.samplers.auto import AutoSampler
from jaxtune.search.samplers.gp import GpSampler
from jaxtune.search.samplers.random import RandomSampler
from jaxtune.search.samplers.sobol import SobolSampler
from jaxtune.search.samplers.tpe import TpeSampler
from jaxtune.search.schedulers.halving import Halving
from jaxtune.search.schedulers.mfpbt import MFPBT
from jaxtune.search.schedulers.pb2 import PB2
from jaxtune.search.schedulers.pbt import PBT

SAMPLERS: dict[str, type[Sampler]] = {
    "auto": AutoSampler,
    "sobol": SobolSampler,
    "random": RandomSampler,
    "tpe": TpeSampler,
    "gp": GpSampler,
}

SCHEDULERS: dict[str, type[Settings]] = {"pbt": PBT, "pb2": PB2, "mfpbt": MFPBT, "halving": Halving}
"""Each is a dataclass of settings, whose `for_run` gives the scheduler."""
