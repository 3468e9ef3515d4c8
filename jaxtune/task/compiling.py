"""``run.compile_env``: whether an experiment's Gymnasium environments are compiled."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from jaxtune.core.errors import ConfigError
from jaxtune.envs.base import Environment
from jaxtune.envs.compiler.refusal import Refusal
from jaxtune.envs.episodes import TwinEnv
from jaxtune.task.hparams import EnvHparams
from jaxtune.task.runtimes.base import Runtime

TRAINING, SCORING = "env", "eval.env"
_KEY = "run.compile_env"
_SCORED_ANEW = (
    " There its members were scored anew, and any validation began again. They are ranked by their "
    "last scores, without curves. The compiled one's scores remain in the first rows of "
    "metrics.csv (twin_rows in summary.json) and of any lineage.csv. Trials that had been drawn, "
    "stopped or cloned by them stay so."
)


@dataclass
class Compiling:
    """Chooses how each environment runs, and notes what it has chosen.

    Attributes:
        setting: that of ``run.compile_env``.
        before: the `twins` of the run that this one resumes.
        task: what stands before a key in any text, where the experiment has tasks.
        needs_global_state: whether a learner takes one, which no twin has.
        twins: the digest of the state of the twins that train and score, by their keys.
        lines: what to tell the user.
        lasting: what the results must say for good.
    """

    setting: bool | str
    before: Mapping[str, str] | None = None
    task: str = ""
    needs_global_state: bool = False
    twins: dict[str, str] = field(default_factory=dict)
    lines: list[str] = field(default_factory=list)
    lasting: list[str] = field(default_factory=list)

    def choose(
        self,
        training: Runtime,
        hparams: EnvHparams | None,
        scoring: Runtime,
        metrics: Sequence[str],
    ) -> tuple[Environment | None, Environment]:
        """The twin to train on, if there is one, and the environment that gives the `metrics`."""
        is_one = scoring is training and not hparams
        trained = self._twin(TRAINING, training, hparams, metrics if is_one else [])
        twin = trained if is_one else None
        may_score = self.before is None or SCORING in self.before
        if not is_one and may_score and (trained or not training.can_be_compiled):
            twin = self._twin(SCORING, scoring, None, metrics)
        if twin and twin.carry_over:
            self.lines.append(f"The scores come from worker processes, as {twin.carry_over}.")
            twin = None
        chosen = {TRAINING: trained, SCORING: twin}
        self.twins = {key: each.state_digest for key, each in chosen.items() if each}
        if lost := [key for key in self.before or () if key not in self.twins]:
            note = (
                f"{self.task}{lost[0]} was compiled when this run began, and then ran in workers."
            )
            self.lasting.append(note + _SCORED_ANEW * (SCORING in lost))
        return trained, twin or scoring.env

    def _twin(
        self, key: str, runtime: Runtime, hparams: EnvHparams | None, metrics: Sequence[str]
    ) -> TwinEnv | None:
        if not self.setting or not runtime.can_be_compiled:
            return None
        try:
            twin = self._made(key, runtime, hparams, metrics)
        except Refusal as refusal:
            if self.setting is True:
                mend = f"Or remove {_KEY}: true, to run it in worker processes."
                raise ConfigError(
                    f"cannot be compiled, as {refusal} {mend}", (*key.split("."),)
                ) from None
            if not runtime.env.teams:
                self.lines.append(f"{self.task}{key} runs in worker processes, as {refusal}")
            return None
        if not self.lines:  # once is enough
            self.lines.append(
                f"{self.task}{key} is compiled from its source, and agrees with it in random play."
            )
        return twin

    def _made(
        self, key: str, runtime: Runtime, hparams: EnvHparams | None, metrics: Sequence[str]
    ) -> TwinEnv:
        if self.before is not None and key not in self.before:
            raise Refusal("has run in worker processes", "Only a new run can compile it.")
        if self.needs_global_state and key == TRAINING:
            raise Refusal("must give a central critic its global state")
        twin = runtime.twin(hparams, metrics, may_be_slow=self.setting is True or bool(self.before))
        if self.before and key == TRAINING and twin.state_digest != self.before[key]:
            raise Refusal("keeps another state than when this run began")
        return twin
