"""The tree-structured Parzen estimator (Bergstra et al. 2011), as Optuna has it, on ranks."""

from collections.abc import Sequence

import numpy as np

from jaxtune.core.types import JsonObject
from jaxtune.search.protocols import Draw, Forms, Sampler, Trial
from jaxtune.search.samplers.optuna_study import OptunaSpace
from jaxtune.search.samplers.sobol import sobol_draws
from jaxtune.space.optuna_distributions import quiet_optuna

# A draw takes time in proportion to the trials that Optuna knows, so it is told only so many:
# the best, which are all that it counts as good, and a sample of the others.
_MOST_RESULTS, _BEST_KEPT, _AT_ONCE = 256, 25, 128


class TpeSampler(Sampler):
    def propose(
        self,
        space: Forms,
        history: Sequence[Trial],
        n: int,
        rng: np.random.Generator,
        state: JsonObject,
    ) -> list[Draw]:
        if not history:
            return sobol_draws(space, n, rng)
        optuna_space, draws = OptunaSpace(space), list[Draw]()
        while len(draws) < n:
            draws += _propose(optuna_space, history, min(n - len(draws), _AT_ONCE), rng)
        return draws


def _propose(
    optuna_space: OptunaSpace, history: Sequence[Trial], n: int, rng: np.random.Generator
) -> list[Draw]:
    if len(history) > _MOST_RESULTS:
        order = np.argsort([trial.rank for trial in history], kind="stable")
        others = rng.choice(order[_BEST_KEPT:], _MOST_RESULTS - _BEST_KEPT, replace=False)
        history = [history[nth] for nth in sorted([*order[:_BEST_KEPT], *others])]
    with quiet_optuna() as optuna:
        # The constant liar counts trials under way as bad, so that a wave spreads out.
        sampler = optuna.samplers.TPESampler(
            seed=int(rng.integers(2**31)), n_startup_trials=0, multivariate=True, constant_liar=True
        )
        study = optuna.create_study(sampler=sampler)
        for trial in history:
            study.add_trial(optuna_space.finished(trial.hparams, trial.rank))
        return [optuna_space.draw(study.ask(optuna_space.distributions).params) for _ in range(n)]
