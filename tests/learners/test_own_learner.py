"""A learner of one's own, through the whole of jaxtune."""

import pytest

import jaxtune as jt
from jaxtune.config.references import resolve
from jaxtune.learners.in_experiment import reach_of
from jaxtune.learners.registry import learner_of
from jaxtune.space.search_space import SearchSpace
from tests.support import PROBES, ROOT, plan_of, spec_of

RECALL, EXAMPLE = f"{PROBES}:Recall", f"{ROOT}/experiments/reinforce.py:Reinforce"
REINFORCE = resolve(EXAMPLE)
QUIET = {"quiet": True, "run": {"report": False}}


class Standalone:
    """The example, as a class that does not subclass jt.Learner."""

    hyperparameters, loss_names = REINFORCE.hyperparameters, REINFORCE.loss_names
    __init__, init, predict = REINFORCE.__init__, REINFORCE.init, REINFORCE.predict
    act, observe, review = REINFORCE.act, REINFORCE.observe, REINFORCE.review
    begin_review, n_pieces = REINFORCE.begin_review, REINFORCE.n_pieces
    begin_update, learn = REINFORCE.begin_update, REINFORCE.learn


def experiment(algo, **keys):
    return {"env": RECALL, "algo": algo, "total_steps": 512} | keys


def variant(**changes):
    return type("Variant", (REINFORCE,), changes)


@pytest.mark.parametrize(
    ("algo", "message"),
    [
        ("td3", "Choose from ppo, a2c, dqn, sac"),
        (dict, "or a jaxtune.Learner class"),
        (variant(hyperparameters=REINFORCE.hyperparameters[1:]), "n_envs as a structure"),
        (variant(uses_replay=True), "buffer_size as a loop"),
        (variant(act=jt.Learner.act, review=jt.Learner.review), "Variant lacks act, review"),
    ],
)
def test_what_is_no_whole_learner_is_refused(algo, message):
    with pytest.raises(jt.ConfigError, match=message):
        learner_of(algo)


def test_a_learner_refuses_an_experiment_by_its_own_rules():
    class Choosy(REINFORCE):
        @classmethod
        def check_experiment(cls, reach, observation_space, action_space, *, total_steps, agents):
            told = f"{reach['gamma']}, {action_space.n}, {total_steps}, {agents}"
            raise jt.ConfigError(told, ("hparams", "gamma"))

    with pytest.raises(jt.ConfigError, match=r"hparams.gamma: \[0.5, 0.9\], 2, 512, 1"):
        spec_of(experiment(Choosy, hparams={"gamma": jt.Range(0.5, 0.9)}, trials=2))


class Annealing(jt.Learner):
    hyperparameters = jt.A2C.hyperparameters


@pytest.mark.parametrize(
    ("learner", "hparams", "reason"),
    [
        (jt.PPO, {}, None),
        (REINFORCE, {}, None),
        (Annealing, {"lr_schedule": "linear"}, "the learning rate"),
        (jt.PPO, {"clip_schedule": "linear"}, "the clip range"),
        (jt.SAC, {"lr_schedule": {"grid": ["constant", "linear"]}}, "the learning rate"),
        (jt.DQN, {}, "exploration"),
    ],
)
def test_a_learner_says_what_it_anneals_over_total_steps(learner, hparams, reason):
    given = learner.why_total_steps_is_fixed(
        reach_of(SearchSpace(learner.hyperparameters, hparams))
    )
    assert (given and given.partition(" has been")[0]) == reason


def test_a_loaded_learner_is_built_and_called_as_it_was_in_training():
    built = []

    class Patient(Standalone):
        hyperparameters = (*REINFORCE.hyperparameters, jt.Hyperparameter("n", "loop", int, 1, ""))

        def __init__(self, *spaces, n, **sizes):
            super().__init__(*spaces, **sizes)
            built.append({"n": n, **sizes})

        def predict(self, agent, hp, *rest):
            return super().predict(agent * hp["gamma"].astype(agent.dtype), hp, *rest)

    hparams = {"n_steps": jt.Grid([2, 4]), "n": jt.Grid([1, 3])}
    result = jt.tune(env=RECALL, algo=Patient, total_steps=32, hparams=hparams, **QUIET)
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
        plan_of(experiment(Clashing, hparams={name: jt.Grid([1, 2])}))


def test_the_example_learner_learns_under_pbt_and_gives_a_policy():
    result = jt.tune(
        env=RECALL,
        algo=EXAMPLE,
        total_steps=1600,
        trials=4,
        hparams={"n_steps": jt.Range(2, 5), "learning_rate": jt.Range(0.1, 1)},
        scheduler=jt.PBT(interval=400),
        **QUIET,
    )
    assert result.best.score == 1
    assert len(result.lineage) == 3
    actions, _ = jt.load(result.path).policy().predict([[-1, 1], [1, 1]], deterministic=True)
    assert actions.tolist() == [0, 1]
