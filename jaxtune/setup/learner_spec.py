"""The spec of an experiment that trains a learner on environments."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from jaxtune.learners.in_experiment import reach_of
from jaxtune.learners.protocol import Learner
from jaxtune.results.opponent import SavedOpponent
from jaxtune.setup.pretrained_agent import PretrainedAgent
from jaxtune.setup.spec import Spec
from jaxtune.space.hparam_table import HparamTable
from jaxtune.store.agent_copies import AgentCopy
from jaxtune.store.folder import FIRST_AGENT, OPPONENT
from jaxtune.task.task_groups import TaskGroup


@dataclass(frozen=True)
class LearnerSpec(Spec):
    """Its `groups` are its tasks, as they share programs. `pretrained_agent` is `init_from`'s."""

    learner: type[Learner]
    groups: list[TaskGroup]
    pretrained_agent: PretrainedAgent | None
    opponent: SavedOpponent | None

    @property
    def tasks_by_program(self) -> list[tuple[int, ...]]:
        return [group.tasks for group in self.groups]

    @property
    def agent_files(self) -> dict[str, AgentCopy]:
        agents = {FIRST_AGENT: self.pretrained_agent, OPPONENT: self.opponent}
        return {name: agent.copy for name, agent in agents.items() if agent}

    def why_total_steps_is_fixed(self) -> str | None:
        return self.learner.why_total_steps_is_fixed(reach_of(self.space))

    @cached_property
    def final_steps(self) -> np.ndarray:
        """A member ends at a whole rollout."""
        table, steps = HparamTable(self.space.declared, self.configs), self.job.tasks.steps
        start = np.zeros(len(self.configs), np.int64)
        ends = {total: table.forecast(start, start + total)[0] for total in set(steps)}
        return np.column_stack([ends[total] for total in steps])
