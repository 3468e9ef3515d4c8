"""Runs an experiment under the accelerator's plan, and counts where a GPU's host would wait.

It serves whichever jaxtune it imports, the first release included.
"""

import json
import sys
import tempfile
import warnings
from collections import Counter
from functools import partial
from pathlib import Path

import jax
from jax.extend.core import ClosedJaxpr

import jaxtune as jt
from jaxtune.engine import pacing
from jaxtune.engine.population import Population
from jaxtune.engine.program import Program

waits, populations = Counter(), []


def run_counting(tick, closed, *arguments):
    """Evaluate a jaxpr, with a `tick` wherever a loop's condition or a branch's index is read."""
    jaxpr = closed.jaxpr
    known = dict(zip([*jaxpr.constvars, *jaxpr.invars], [*closed.consts, *arguments], strict=True))

    def read(atom):
        return atom.val if hasattr(atom, "val") else known[atom]

    def counting(inner, ticks=False):
        def run(*arguments):
            if ticks:
                tick()
            return run_counting(tick, inner, *arguments)

        return jax.make_jaxpr(run)(*inner.in_avals)

    for eqn in jaxpr.eqns:
        name, params, operands = eqn.primitive.name, dict(eqn.params), [*map(read, eqn.invars)]
        if platforms := params.get("branches_platforms"):  # take the GPU's side
            results = run_counting(tick, params["branches"][platforms.index(None)], *operands[1:])
        elif name == "jit":
            results = run_counting(tick, params["jaxpr"], *operands)
        else:
            if name in ("while", "cond"):
                tick()
            if name == "while":
                params["body_jaxpr"] = counting(params["body_jaxpr"], ticks=True)
            elif name == "cond":
                params["branches"] = tuple(map(counting, params["branches"]))
            elif name == "scan":
                assert isinstance(params["jaxpr"], ClosedJaxpr)
                params["jaxpr"] = counting(params["jaxpr"])
            results = eqn.primitive.bind(*operands, **eqn.primitive.get_bind_params(params))
            results = results if eqn.primitive.multiple_results else [results]
        known.update(zip(eqn.outvars, results, strict=True))
    return [*map(read, jaxpr.outvars)]


def count_waits_in(phase):
    original = getattr(Program, f"_{phase}")
    tick = partial(jax.debug.callback, lambda: waits.update([phase]))

    def counted(program, *arguments):
        closed, shapes = jax.make_jaxpr(partial(original, program), return_shape=True)(*arguments)
        results = run_counting(tick, closed, *jax.tree.leaves(arguments))
        return jax.tree.unflatten(jax.tree.structure(shapes), results)

    setattr(Program, f"_{phase}", counted)


def keep_populations():
    start = Population.__init__

    def watched(population, *arguments, **keys):
        start(population, *arguments, **keys)
        populations.append(population)

    Population.__init__ = watched


def samples_of(result):
    """By phase, the samples that were real, and all that were computed."""
    (population,) = populations
    program, plan = population.program, population.program.plan
    if hasattr(population, "trips"):  # the first release's names
        loops, work = population.trips, program.work
    else:
        loops, work = population.rollout.iterations, program.workload
    steps = result.members["steps"] * work.policies.seats
    epochs = result.members.get("n_epochs", work.constants.get("n_epochs"))
    tile = min(work.tile, work.learner._tile)
    return {
        "acting": (int(steps.sum()), loops.steps * plan.act_width * work.width),
        "reviewing": (int(steps.sum()), loops.spans * plan.review_width * work.span * work.width),
        "learning": (int((steps * epochs).sum()), loops.pieces * plan.learn_width * tile),
    }


if __name__ == "__main__":
    job = json.loads(Path(sys.argv[1]).read_text())
    count_waits_in("train")
    count_waits_in("evaluate")
    keep_populations()
    pacing.CALL_SECONDS = 10**6  # so that calls are not cut to suit this CPU
    with tempfile.TemporaryDirectory() as out, warnings.catch_warnings(action="ignore"):
        settings = {"validate": None, "run": {"plan": "vmap", "devices": 1}, "quiet": True}
        result = jt.tune(job["experiment"], out=out, **job["keys"], **settings)
        figures = {"steps": result.summary["env_steps"], "samples": samples_of(result)}
    jax.effects_barrier()
    print(json.dumps(figures | {"waits": waits}))
