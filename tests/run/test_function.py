"""A whole training function as the trial."""

import math
import time
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxtune as jt
from jaxtune.engine.batches import BatchProgram
from jaxtune.engine.cpu import linear_algebra
from jaxtune.engine.devices.joining import Rendezvous
from jaxtune.engine.graph import rewritten_throughout
from jaxtune.report.terminal import outcome
from jaxtune.run.checkpointer import Checkpointer
from jaxtune.run.launch import Launch
from jaxtune.run.training.function import _Batch
from tests.support import source_of, spec_of

X = {"x": jt.Range(-1.0, 2.0)}
NARROW = {"max_memory": "40kB", "devices": 2}


def bowl(key, hparams):
    """Over five points it rises to its last score, which peaks at an x of 0.5."""
    luck = 0.01 * jax.random.normal(key, (400,))[0]
    last = -((hparams["x"] - 0.5) ** 2) + luck
    return {"score": last - jnp.arange(5)[::-1], "cost": hparams["x"], "step": jnp.arange(5)}


def lucky(function):
    """With the key in use, but to no effect."""
    return lambda key, hparams: function(hparams) + 0 * jax.random.uniform(key)


def tune(train, hparams=X, **keys):
    keys["run"] = {"report": False} | keys.get("run", {})
    return jt.tune(train=train, hparams=hparams, quiet=True, **{"validate": None} | keys)


def dry_run(**keys):
    return "\n".join(Launch(source_of(keys), None, Rendezvous(), time.monotonic()).dry_run())


def test_each_member_scores_what_the_function_gives_for_its_key_and_the_run_is_whole():
    result = tune(bowl, trials=12, seeds=2, seed=7, validate="auto", run={"report": True})
    for row in result.members.itertuples():
        key = jax.random.fold_in(jax.random.wrap_key_data(np.uint32([7, row.trial])), row.seed)
        own = result.metrics.query("trial == @row.trial and seed == @row.seed")
        np.testing.assert_allclose(own["score"], bowl(key, {"x": row.x})["score"], atol=1e-5)
        assert own["step"].tolist() == [1, 2, 3, 4, 5]
        assert own["info.step"].tolist() == [0, 1, 2, 3, 4]
        np.testing.assert_allclose(own["cost"], [np.nan] * 4 + [row.x], rtol=1e-6)
    assert result.best.hparams["x"] == pytest.approx(0.5, abs=0.15)
    assert result.validation["seed"].min() == 2
    assert (result.summary["programs"], result.best_agent) == (1, None)
    assert "steps in" not in outcome(result)
    assert "Learning curves" in (result.path / "report.html").read_text()
    for needs_an_agent in (result.policy, result.evaluate, lambda: result.export("a.yml")):
        with pytest.raises(jt.ConfigError, match=r"call the function with result\.best"):
            needs_an_agent()

    again = jt.tune(result.path / "best.yaml", quiet=True, seeds=3)
    assert again.best.hparams == result.best.hparams
    other = tune(lucky(lambda hp: hp["x"]), trials=2)
    comparison = jt.compare(result, again, other)
    assert set(comparison.table["group"]) == {1}
    assert "Check that they measure the same" in str(comparison)


def test_a_search_that_learns_a_constraint_and_a_lower_score():
    settings = {"metric": "info.cost", "mode": "min", "constraints": {"return": {"min": -0.25}}}
    result = tune(bowl, search="auto", trials=32, eval=settings)
    assert result.best.feasible
    assert result.best.score == pytest.approx(0, abs=0.1)
    assert set(result.members["status"]) == {"finished"}


def test_total_steps_only_labels_the_curve_whatever_its_length():
    def train(key, hparams):
        return jnp.arange(1.0, hparams["n"] + 1) / hparams["n"] + 0 * jax.random.uniform(key)

    result = tune(train, {"n": jt.Grid([4, 2, 1000])}, total_steps=1000)
    steps = result.metrics.groupby("trial")["step"].agg(list).tolist()
    assert steps == [[250, 500, 750, 1000], [500, 1000], [*range(4, 1001, 4)]]
    np.testing.assert_allclose(result.metrics["score"], result.metrics["step"] / 1000, rtol=1e-6)
    assert "3 trials of 1,000 steps" in outcome(result)


def test_a_gap_in_a_curve_is_passed_over_and_a_last_score_that_is_not_finite_diverges():
    curves = jnp.array([[np.nan, 1, np.nan, 2], [9, 9, np.inf, np.nan], [np.nan] * 4])
    result = tune(lucky(lambda hp: curves[hp["n"]]), {"n": jt.Grid([0, 1, 2])})
    assert result.members["status"].tolist() == ["finished", "diverged", "diverged"]
    assert result.members["steps"].tolist() == [4, 3, 1]
    rows = result.metrics[["trial", "step", "score"]].to_numpy().tolist()
    assert (sorted(rows), result.best.score) == ([[0, 2, 1], [0, 4, 2], [1, 1, 9], [1, 2, 9]], 2)


@pytest.mark.parametrize(
    ("function", "values", "programs"),
    [
        (lambda x: jnp.sin(x), [0.5, 2.0], 1),
        (lambda x: math.sin(x), [0.5, 2.0], 2),
        (lambda x: x if isinstance(x, float) else 0.0, [0.5, 2.0], 2),
        (lambda x: x - 10 * x * isinstance(x, float), [0.5, 2.0], 2),
        (lambda x: 10**x, [-2, -1], 2),
        (lambda x: float(len(x)), ["a:b.py:c", "A"], 2),
        (lambda x: 1.0 if x is None else sum(x), [None, [2, 3]], 2),
    ],
)
def test_a_value_that_is_needed_in_python_gets_a_program_of_its_own(function, values, programs):
    hparams = {"x": jt.Grid(values), "y": jt.Grid([0.0, 10.0])}
    train = lucky(lambda hp: function(hp["x"]) + hp["y"])
    result = tune(train, hparams)
    wanted = [function(x) + y for x in values for y in (0, 10)]
    np.testing.assert_allclose(result.members["score"], wanted, rtol=1e-6)
    assert result.summary["programs"] == programs
    assert ("as train takes x as" in dry_run(train=train, hparams=hparams)) == (programs > 1)


def test_a_name_that_counts_only_beside_another_value_or_through_a_copy_is_in_use():
    def train(hparams):
        config = {"kind": "a", "scale": 1.0, "flag": False, **hparams}
        return (
            config["scale"] * (config["flag"] is True) + config["mu"]
            if config["kind"] == "b"
            else 0
        )

    hparams = {"kind": jt.Grid(["a", "b"]), "mu": jt.Grid([1.0, 2.0]), "scale": 5, "flag": True}
    assert tune(lucky(train), hparams).members["score"].tolist() == [0, 0, 6, 7]


def defaults_and(hparams):
    return ({"rate": 1.0} | hparams)["rate"]


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"hparams": X | {"y": 1}}, "hparams.y: makes no difference"),
        ({"hparams": X | {"y": jt.Range(0.0, 1.0)}}, "hparams.y: makes no difference"),
        ({"hparams": X | {"y": jt.Grid(["a", "b"])}}, "hparams.y: makes no difference"),
        ({"train": lucky(defaults_and), "hparams": {"rat": "a"}}, "rat: makes no difference"),
        ({"train": lucky(lambda hp: hp.get("rate", 1)), "hparams": {"rat": 2}}, "mean rate"),
        ({"train": lambda key, hp: {"score": 1, **hp}}, "hparams.x: makes no difference"),
        ({"hparams": {"xx": 1}}, "KeyError at test_function.py.*give it under hparams"),
        ({"hparams": {"x": jt.Range(0, 1)}}, "Write 0.0 and 1.0"),
        ({"hparams": {"x": jt.Schedule({0: 1.0})}}, "Schedule it inside"),
        ({"hparams": {"x": {"inner": jt.Range(0.0, 1.0)}}}, "only a name directly under hparams"),
        ({"hparams": {"x": jnp.tanh}}, "cannot be written to a file"),
        ({"include": [{}]}, "some trials leave it out"),
        ({"scheduler": "pbt"}, "scheduler: .*jaxtune.Learner"),
        ({"init_from": "run"}, "init_from: .*jaxtune.Learner"),
        ({"budget": "1m"}, "Give trials, and stop.time"),
        ({"env": "CartPole-v1"}, "env: has no effect beside train"),
        ({"algo": "ppo"}, "algo: has no effect beside train"),
        ({"eval": {"episodes": 5}}, "eval.episodes: has no effect beside train"),
        ({"eval": {"record": ["info.cots"]}}, "Did you mean info.cost"),
        ({"train": lambda config: bowl}, "For a make_train"),
        ({"train": lambda key, hp: {"returns": hp["x"]}}, "dict with returns, and no score"),
        ({"train": lambda key, hp: (hp["x"], hp["x"])}, "gives a tuple as its score"),
        ({"train": lambda key, hp: jnp.ones((2, 3))}, r"shape \(2, 3\)"),
    ],
)
def test_what_cannot_work_is_refused(keys, message):
    with pytest.raises(jt.ConfigError, match=message):
        spec_of({"train": bowl, "hparams": X} | keys)


def test_one_that_ignores_its_key_gets_a_warning_and_one_that_cannot_fit_is_refused():
    with pytest.warns(jt.JaxtuneWarning, match="does not use its key"):
        spec_of({"train": lambda key, hparams: hparams["x"], "hparams": X})
    with pytest.raises(jt.ConfigError, match="max_memory: one call of train takes about"):
        tune(bowl, run={"max_memory": "1kB"})


@pytest.mark.parametrize("method", ["train", "evaluate"])
def test_it_resumes_between_batches_and_trains_none_twice(method, monkeypatch):
    keys = {"trials": 12, "run": NARROW, "validate": {"top": 2}}
    whole = tune(bowl, **keys)
    assert whole.summary["shifts"] > 2
    trained, calls, original = [], iter(range(99)), getattr(_Batch, method)
    run = BatchProgram.run

    def counting(self, identities, values):
        trained.extend(map(tuple, identities.tolist()))
        return run(self, identities, values)

    monkeypatch.setattr(BatchProgram, "run", counting)
    monkeypatch.setattr(Checkpointer, "is_due", lambda self: True)

    def dying(self):
        if next(calls) == 2:
            raise SystemExit
        return original(self)

    monkeypatch.setattr(_Batch, method, dying)
    with pytest.raises(SystemExit):
        tune(bowl, out="run", **keys)
    resumed = tune(bowl, out="run", **keys)
    for name in ("results.csv", "metrics.csv", "validation.csv"):
        assert (resumed.path / name).read_text() == (whole.path / name).read_text()
    assert len(trained) == len(set(trained)) == 12 + 2 * 5
    assert len(jt.tune("run", trials=16, quiet=True).trials) == 16


def test_an_edit_to_the_function_is_another_task():
    source = "import jax\ndef f(key, hp):\n    return hp['x'] + {} * jax.random.uniform(key)\n"
    Path("mine.py").write_text(source.format(1))
    tune("mine.py:f", trials=2, out="run")
    Path("mine.py").write_text(source.format(2))
    with pytest.raises(jt.ConfigError, match=r"f in mine\.py has changed"):
        jt.tune("run", trials=4, quiet=True)


def test_batched_linear_algebra_is_cut_into_parts_that_give_the_same():
    """A whole batch of large matrices can hang XLA's threads on a CPU."""

    def train(key, hparams):
        q = jax.checkpoint(lambda key: jax.nn.initializers.orthogonal()(key, (48, 48)))(key)
        return jnp.linalg.solve(q + hparams["x"] * q.T, jnp.arange(48.0))[:3]

    arguments = jax.random.split(jax.random.key(0), 6), {"x": jnp.linspace(0, 0.3, 6)}
    in_parts = rewritten_throughout(jax.vmap(train), linear_algebra.RULES)
    found, wanted = (jax.jit(x)(*arguments) for x in (in_parts, jax.vmap(train)))
    np.testing.assert_allclose(found, wanted, rtol=1e-3)
    calls = [
        x for x in jax.jit(in_parts).lower(*arguments).as_text().splitlines() if "@lapack" in x
    ]
    assert len(calls) >= 4
    assert not any("6x48x48" in call for call in calls)


def test_a_config_that_it_raises_for_is_refused_at_first_and_fails_in_a_later_wave():
    def train(hparams):
        assert hparams["n"] != 2, "does not divide"
        return float(hparams["n"])

    class Counting(jt.Sampler):
        def propose(self, space, history, n, rng, state):
            return [{"n": len(history) + nth} for nth in range(n)]

    hparams = {"n": jt.Range(0, 5)}
    with pytest.raises(jt.ConfigError, match="with n 2, the function raised AssertionError"):
        tune(lucky(train), hparams, trials=6, search={"type": Counting, "wave": 3})
    keys = {"search": {"type": Counting, "wave": 2}, "out": "run", "validate": {"seeds": 12}}
    tune(lucky(train), hparams, trials=4, **keys)
    result = tune(lucky(train), hparams, trials=6, **keys)
    assert result.members["status"].tolist() == ["finished"] * 2 + ["failed"] + ["finished"] * 3
    assert "does not divide" in outcome(result)
    assert result.best.score == 5
    # The leaders' programs have been widened for their retrainings.
    assert [each["members"] for each in result.summary["layout"]] == [1, 1, 12, 12, 12]
    assert len([*Path("run/checkpoints").iterdir()]) <= 2


def test_a_config_that_it_writes_to_is_left_as_it_was_and_an_edit_to_that_is_another_task():
    config = {"x": 0.0, "scale": 1.0}

    def train(key, hparams):
        config.update(hparams)
        return config["scale"] * config["x"] + 0 * jax.random.uniform(key)

    tune(train, trials=2, out="run")
    tune(train, trials=3, out="run")
    assert config == {"x": 0.0, "scale": 1.0}
    config["scale"] = 100.0
    with pytest.raises(jt.ConfigError, match="its task differs"):
        tune(train, trials=4, out="run")
