"""A learner of one's own, through the whole of jaxtune."""

import pytest

import jaxtune as jt
from jaxtune.config.references import resolve
from tests.support import PROBES, ROOT

RECALL, EXAMPLE = f"{PROBES}:Recall", f"{ROOT}/experiments/reinforce.py:Reinforce"
REINFORCE = resolve(EXAMPLE)


def test_a_loaded_learner_is_built_and_called_as_it_was_in_training():
    built = []

    class Patient(REINFORCE):
        hyperparameters = (*REINFORCE.hyperparameters, jt.Hyperparameter("n", "loop", int, 1, ""))

        def __init__(self, *spaces, n, **sizes):
            super().__init__(*spaces, **sizes)
            built.append({"n": n, **sizes})

        def predict(self, agent, hp, *rest):
            return super().predict(agent * hp["gamma"].astype(agent.dtype), hp, *rest)

    hparams = {"n_steps": jt.Grid([2, 4]), "n": jt.Grid([1, 3])}
    result = jt.tune(env=RECALL, algo=Patient, total_steps=32, hparams=hparams, quiet=True)
    trained_with = built[-1]
    assert result.policy(trial=0).predict([1, 1])[0] in (0, 1)
    assert built[-1] is not trained_with
    assert built[-1] == trained_with == {"n": 3, "n_steps": 4, "n_envs": 8, "tile": 512}


@pytest.mark.parametrize(("name", "loss"), [("steps", "loss"), ("n", "score"), ("n", "n")])
def test_a_learners_names_cannot_take_a_column_of_the_results(name, loss):
    class Clashing(REINFORCE):
        hyperparameters = (*REINFORCE.hyperparameters, jt.Hyperparameter(name, "value", int, 1, ""))
        loss_names = (loss,)

    with pytest.raises(jt.ConfigError, match="already have a column called"):
        jt.tune(env=RECALL, algo=Clashing, total_steps=512, hparams={name: jt.Grid([1, 2])})


def test_the_example_learner_learns_under_pbt_and_gives_a_policy():
    result = jt.tune(
        env=RECALL,
        algo=EXAMPLE,
        total_steps=1600,
        trials=4,
        hparams={"n_steps": jt.Range(2, 5), "learning_rate": jt.Range(0.1, 1)},
        scheduler=jt.PBT(interval=400),
        quiet=True,
    )
    assert result.best.score == 1
    assert len(result.lineage) == 3
    actions, _ = jt.load(result.path).policy().predict([[-1, 1], [1, 1]], deterministic=True)
    assert actions.tolist() == [0, 1]
