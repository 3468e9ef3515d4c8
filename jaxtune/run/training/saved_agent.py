"""An agent that has trained, as it is read back to play."""

from typing import NamedTuple, Self

import numpy as np

from jaxtune.engine.member import Member
from jaxtune.engine.population import EncodedHparams
from jaxtune.run.trainer import Agent
from jaxtune.run.training.shift import saved_members
from jaxtune.setup.cohorts import Cohort
from jaxtune.setup.job import Job
from jaxtune.space.hparam_table import HparamTable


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
        ((_, member),) = saved_members(agent.checkpointer, cohort, rows)
        table = HparamTable(state.job.space.declared, [state.config_of(agent.row)])
        members = state.members
        values = cohort.with_task_index(table.values_at(members.set_at[rows]), members.task[rows])
        return cls(state.job, int(members.total_steps[agent.row]), cohort, member, values)
