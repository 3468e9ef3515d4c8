"""An agent that has trained, as it is read back to play."""

from typing import NamedTuple, Self

import jax
import numpy as np

from jaxtune.core import keys
from jaxtune.engine.member import Member
from jaxtune.engine.population import EncodedHparams
from jaxtune.run.trainer import Agent
from jaxtune.run.training.shift import saved_members
from jaxtune.setup.cohorts import Cohort
from jaxtune.setup.job import Job
from jaxtune.space.hparam_table import HparamTable
from jaxtune.store.checkpoints import Arrays, shaped_like


class SavedAgent(NamedTuple):
    """Its `member`'s state, and the `values` of its last update. Their arrays have one row."""

    job: Job
    total_steps: int
    cohort: Cohort
    member: Member
    values: EncodedHparams

    @classmethod
    def of(cls, agent: Agent, cohort: Cohort) -> Self:
        state, rows = agent.state, np.array([agent.row])
        if agent.snapshot:
            member, values = _from_snapshot(agent.snapshot.copy.arrays, cohort)
        else:
            ((_, member),) = saved_members(agent.checkpointer, cohort, rows)
            table = HparamTable(state.job.space.declared, [state.config_of(agent.row)])
            values = table.values_at(state.members.set_at[rows])
        members = state.members
        values = cohort.with_task_index(values, members.task[rows])
        return cls(state.job, int(members.total_steps[agent.row]), cohort, member, values)


def _from_snapshot(arrays: Arrays, cohort: Cohort) -> tuple[Member, EncodedHparams]:
    """It has only the agent, which is all of a member that playing reads."""
    like = jax.eval_shape(keys.unwrapped, cohort.shapes.member)
    blank = jax.tree.map(lambda x: np.zeros((1, *x.shape), x.dtype), like)
    state = shaped_like({"state": {"agent": like.agent}}, arrays, np.array([0]))["state"]
    values = {k.removeprefix("values."): x for k, x in arrays.items() if k.startswith("values.")}
    return blank._replace(**state), values
