"""The tree-structured Parzen estimator (Bergstra et al. 2011), as Optuna has it."""

from collections.abc import Sequence

import numpy as np

from jaxtune.config.distributions import distribution_of, quiet_optuna
from jaxtune.config.space import Config, SearchSpace
from jaxtune.config.values import Range, nearest_in


def propose(
    space: SearchSpace,
    history: Sequence[Config],
    rank: np.ndarray,
    n: int,
    rng: np.random.Generator,
) -> list[Config]:
    forms = space.drawn
    # Optuna takes only scalars as choices, so it is given their places in the list.
    places = {k: [*range(len(f.values))] for k, f in forms.items() if not isinstance(f, Range)}
    distributions = {k: distribution_of(places.get(k, form)) for k, form in forms.items()}  # type: ignore[arg-type]

    def told(name: str, value: object) -> object:
        form = forms[name]
        return value if isinstance(form, Range) else form.values.index(value)

    def asked(name: str, number: float) -> object:
        form = forms[name]
        return nearest_in(form, number) if isinstance(form, Range) else form.values[int(number)]

    with quiet_optuna() as optuna:
        # The constant liar counts trials under way as bad, so that a wave spreads out.
        sampler = optuna.samplers.TPESampler(
            seed=int(rng.integers(2**31)), n_startup_trials=0, multivariate=True, constant_liar=True
        )
        study = optuna.create_study(sampler=sampler)
        for drawn, value in zip(history, rank.tolist(), strict=True):
            study.enqueue_trial({name: told(name, drawn[name]) for name in forms})
            study.tell(study.ask(distributions), value)
        proposals = [study.ask(distributions).params for _ in range(n)]
    return [{name: asked(name, params[name]) for name in forms} for params in proposals]
