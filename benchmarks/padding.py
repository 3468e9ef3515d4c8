"""The share of the accelerator plan's computed samples that are real, on the wide search.

It is counted, not timed, so a CPU gives the figure too: the program counts its own loops' trips.
"""

import argparse
import json
import warnings
from unittest import mock

import harness

import jaxtune as jt
from jaxtune.tuning import squad


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    help_text = "such as [8]: the count does not depend on the network, and a CPU is done sooner"
    parser.add_argument("--net-arch", type=json.loads, default=[64, 64], help=help_text)
    net_arch = parser.parse_args().net_arch
    harness.heading("Padding under the accelerator plan")
    populations = []

    class Watched(squad.Population):
        def __init__(self, *arguments):
            super().__init__(*arguments)
            populations.append(self)

    with mock.patch.object(squad, "Population", Watched), warnings.catch_warnings(action="ignore"):
        result = jt.tune(
            harness.EXPERIMENTS / "ppo_wide_search.yaml",
            hparams={"net_arch": net_arch},
            search="sobol",
            validate=None,
            run={"plan": "vmap", "devices": 1},
            out=harness.scratch_folder(),
            quiet=True,
        )
    (population,) = populations
    trips, plan, work = population.trips, population.program.plan, population.program.work
    steps, epochs = result.members["steps"], result.members["n_epochs"]
    phases = {
        "acting": (steps.sum(), trips.steps * plan.act_width * work.n_envs),
        "reviewing": (steps.sum(), trips.spans * plan.review_width * work.span * work.n_envs),
        "learning": ((steps * epochs).sum(), trips.pieces * plan.learn_width * work.tile),
    }
    verdicts = harness.Verdicts()
    verdicts.check("members side by side", min(plan.act_width, plan.learn_width), at_least=64)
    for name, (real, computed) in phases.items():
        verdicts.figure(name, f"{real / computed:.1%} of {computed:,} samples")
    real, computed = (sum(column) for column in zip(*phases.values(), strict=True))
    verdicts.check("all phases", 100 * real / computed, at_least=40, unit="%")
    verdicts.exit()


if __name__ == "__main__":
    main()
