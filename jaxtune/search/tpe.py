"""The tree-structured Parzen estimator (Bergstra et al. 2011), as Optuna has it, on ranks."""

from collections.abc import Sequence

import numpy as np

from jaxtune.config.distributions import quiet_optuna
from jaxtune.core.types import JsonObject
from jaxtune.search.optuna_sampler import OptunaSpace
from jaxtune.search.protocols import Draw, Forms, Sampler, Trial
from jaxtune.search.sobol import sobol_draws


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
        theirs, seed = OptunaSpace(space), int(rng.integers(2**31))
        with quiet_optuna() as optuna:
            # The constant liar counts trials under way as bad, so that a wave spreads out.
            sampler = optuna.samplers.TPESampler(
                seed=seed, n_startup_trials=0, multivariate=True, constant_liar=True
            )
            study = optuna.create_study(sampler=sampler)
            for trial in history:
                study.enqueue_trial(dict(theirs.params(trial.hparams)))
                study.tell(study.ask(theirs.distributions), trial.rank)
            return [theirs.draw(study.ask(theirs.distributions).params) for _ in range(n)]
