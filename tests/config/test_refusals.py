"""Bad input: status 2, one message with the key, the line and the mend, nothing written."""

from pathlib import Path

import pytest
from typer.testing import CliRunner

import jaxtune as jt
from jaxtune.cli import app
from jaxtune.space.search_space import SearchSpace
from tests.support import PROBES, counting_compiles

HEAD = "env: CartPole-v1\ntotal_steps: 10240\n"
PBT = HEAD + "hparams: {gamma: {low: 0.9, high: 1}}\n"


def refusal(text, *arguments):
    Path("x.yaml").write_bytes(text if isinstance(text, bytes) else text.encode())
    with counting_compiles() as compiled:
        run = CliRunner().invoke(app, ["sweep", "x.yaml", *arguments])
    assert (run.exit_code, run.stdout) == (2, ""), run.output
    assert len(run.stderr.splitlines()) == 1
    assert [path.name for path in Path().iterdir()] == ["x.yaml"]
    assert "jit(train)" not in compiled
    return run.stderr


# fmt: off
@pytest.mark.parametrize(("line", "message"), [
    ("lr: 0.1", "hparams.lr: unknown hyperparameter. Here it is called learning_rate"),
    ("lambda: 0.9", "called gae_lambda"),
    ("num_sgd_iter: 3", "called n_epochs"),
    ("sgd_minibatch_size: 3", "called batch_size"),
    ("gama: 0.9", "Did you mean gamma?"),
    ("use_rms_prop: true", "no such setting. Remove it, or change algo"),
    ("gamma: 1.2", "hparams.gamma: must be at most 1, got 1.2"),
    ("gamma: .nan", "expected a finite number"),
    ("gamma: null", "expected a number, got null"),
    ("gamma: true", "expected a number, got true"),
    ("gamma: 0,99", "the comma in 0,99 is ambiguous"),
    ("gamma: {low: 0,9, high: 1}", "the comma in 0,9 is ambiguous"),
    ("gamma: {grid: [0,9, 0,99]}", "the comma in 0,9 is ambiguous"),
    ("gamma: [0.9, 0.99]", "a bare list is ambiguous. Write {grid"),
    ("gamma: {low: 0.99, high: 0.9}", "low (0.99) is above high (0.9). Swap them"),
    ("gamma: {low: 0.9, high: 1.1}", "hparams.gamma.high: must be at most 1"),
    ("gamma: {low: 0.9}", "needs both bounds"),
    ("gamma: {min: 0.9, max: 1}", "Here it is {low: 0.9, high: 1}"),
    ("gamma: {choice: []}", "hparams.gamma.choice: expected a list of at least one"),
    ("gamma: {grid: [0.9, 2]}", "hparams.gamma.grid.1: must be at most 1"),
    ("gamma: {grid: [0.9], low: 0}", "grid stands alone"),
    ("gamma: {schedule: {5: 0.9}}", "Add one for step 0"),
    ("ent_coef: {low: 0, high: 1, log: true}", "a log range cannot start at 0"),
    ("learning_rate: 1e40", "must be at most"),
    ("n_steps: 1.5", "expected a whole number, got 1.5"),
    ("n_steps: 0", "must be at least 1"),
    ("n_steps: 2e9", "too long. Reduce n_steps or n_envs"),
    ("batch_size: {low: 128, high: 1000, step: 128}", "Set high to 896"),
    ("batch_size: {low: 1, high: 9, step: 2, log: true}", "log or step, not both"),
    ("norm_obs: {low: 0, high: 1}", "only numbers have ranges"),
    ("norm_obs: maybe", "expected true or false"),
    ("n_envs: {schedule: {0: 1, 9: 2}}", "cannot change during training"),
    ("log_std_init: -1", "has no effect, as the actions are discrete"),
    ("lstm_hidden_size: 8", "has no effect unless network is 'lstm'"),
    ("net_arch: 64", "expected a list of widths"),
    ("net_arch: {pi: [64]}", "name both towers"),
    ("activation_fn: rleu", "Did you mean relu?"),
    ("network: cnn", "cnn needs observations of shape"),
    ("network: nets.py:Net", "there is no file nets.py"),
    (f"network: {PROBES}:Feature", "has no Feature. Did you mean Features?"),
    (f"network: {PROBES}:Aim", "expected a flax.linen.Module"),
    (f"network: {PROBES}:WithBatchNorm", "Use LayerNorm in place of BatchNorm"),
])
def test_bad_hyperparameters(line, message):
    said = refusal(f"{HEAD}hparams:\n  {line}\n")
    assert said.startswith("error: x.yaml, line 4: hparams.")
    assert message in said


@pytest.mark.parametrize(("text", "message"), [
    (HEAD + "trails: 3", "line 3: trails: unknown key. Did you mean trials?"),
    (HEAD + "total_timesteps: 3", "Did you mean total_steps?"),
    (HEAD + "eval:\n  evry: 3", "line 4: eval.evry: unknown key. Did you mean every?"),
    (HEAD + "metric: x", "Scores are set by eval.metric"),
    (HEAD + "stop: {training_iteration: 3}", "length is total_steps, in environment steps"),
    (PBT + "scheduler: {type: pbt, burn_in_period: 3}", "burn_in? It counts environment steps"),
    ("total_steps: 1\nenv: {id: CartPole-v1, start: 1}", "An argument goes under kwargs"),
    (HEAD + "eval: 3", "line 3: eval: expected the keys every,"),
    (HEAD + "hparams: 3", "line 3: hparams: expected keys and values"),
    (HEAD + "total_steps: 5", "line 3: total_steps: is already set on line 2"),
    (HEAD + "hparams:\n\tgamma: 1", "line 4: YAML does not allow this tab"),
    (HEAD + "hparams: {gamma: 1\nseed: 1", "line 4: not valid YAML"),
    (HEAD + "seed: \x00", "line 3: there is a control character"),
    (HEAD + "seed: !!python/object/apply:print [1]", "is not supported"),
    (HEAD + "seed: -1", "line 3: seed: must be from 0"),
    (HEAD + "algo: a2c\nhparams:\n  clip_range: 0.2", "This learner has no such"),
    ("env: mine.py\ntotal_steps: 9", "line 1: env: name the environment in that file too"),
    (HEAD + "algo: td3", "line 3: algo: 'td3' is not an option. Choose from ppo, a2c"),
    (HEAD + "algo: json:dumps", "expected a name such as ppo or a jaxtune.Learner class"),
    (HEAD + "algo: no_such_module:X", "importing no_such_module raised ModuleNotFoundError"),
    (PBT + "trials: 1\nscheduler: pbt", "line 5: scheduler: needs at least 2 trials"),
    (PBT + "scheduler: {type: pbt, interval: 1e6}", "scheduler.interval: the first round would"),
    (PBT + "scheduler: {type: pbt, burn_in: 1e6}", "Lower burn_in, or raise total_steps"),
    (PBT + "scheduler: {type: pbt, interval: 100}", "below the largest rollout, 2,048 steps"),
    (PBT + "scheduler: {type: pbt, quantile: 0.7}", "scheduler.quantile: must be from"),
    (PBT + "scheduler: {type: pbt, factors: [0]}", "scheduler.factors: expected a list"),
    (PBT + "scheduler: {type: pb2, factors: [2]}", "scheduler.factors: unknown key"),
    (PBT + "scheduler: {type: pbt, mutate: [n_envs]}", "n_envs cannot change during training"),
    (PBT + "scheduler: {type: pbt, mutate: [vf_coef]}", "vf_coef has no range or choice"),
    (PBT + "scheduler: {type: pbt, mutate: [], factors: [3]}", "scheduler.factors: has no effect"),
    (PBT + "scheduler: {type: pb2, mutate: []}", "scheduler.mutate: leaves pb2 nothing to choose"),
    (PBT + "scheduler: {type: pbt, mutate: [lr]}", "Here it is called learning_rate"),
    (PBT + "scheduler: {type: pbt, perturbation_interval: 5}", "Did you mean interval?"),
    (PBT + "scheduler: {interval: 5}", "scheduler.type: is missing"),
    (PBT + "scheduler: pbt\nrun: {max_memory: 8MB}", "keeps every member on the device"),
    (HEAD + "scheduler: pbt\nhparams: {gamma: {grid: [0, 1]}}", "there is nothing to mutate"),
    (HEAD + "search: anneal", "Choose from auto, sobol, random, tpe, gp"),
    (HEAD + "search: tpe", "line 3: search: there is nothing to search"),
    (HEAD + "search: {type: sobol, wave: 4}", "search.wave: has no effect"),
    (HEAD + "space: default\nsearch: gp\nscheduler: pbt", "gp has no results to learn from"),
    (HEAD + "validate: {seeds: 1}", "line 3: validate.seeds: must be from 2"),
    (HEAD + "space: default\nscheduler: {type: halving, min_steps: 9}", "below the largest"),
    (HEAD + "scheduler: {type: halving, eta: 2}", "Did you mean factor?"),
    (HEAD + "trials: 3\nhparams: {gamma: {grid: [0, 1]}}", "line 3: trials: each draw is crossed"),
    (HEAD + "trials: 0", "there is nothing to train"),
    (HEAD + "include:\n- gamma: 1\n- gamma: {grid: [1]}", "line 5: include.1.gamma: an included"),
    (HEAD + "stop: {time: 60}", "stop.time: expected a number with a unit"),
    (HEAD + "run: {max_memory: lots}", "run.max_memory: expected a number with a unit"),
    (HEAD + "run: {devices: 99}", "line 3: run.devices: there are only"),
    (HEAD + "name: ../../up", "line 3: name: '../../up' cannot name a folder"),
    ("env: CartPole-v1\ntotal_steps: 1.5", "line 2: total_steps: expected a whole number"),
    ("env: CartPole-v1\ntotal_steps: 100,000", "thousands with an underscore"),
    ("env: CartPole-v1", "x.yaml: total_steps: is missing. Environment steps"),
    ("env: Cartpole\ntotal_steps: 1", "line 1: env: there is no environment 'Cartpole'. Did you"),
    ("total_steps: 1\nenv: {id: CartPole-v1, params: {gravty: 1}}", "Did you mean gravity?"),
    ("total_steps: 1\nenv: {id: CartPole-v1, kwargs: {size: 1}}", "line 2: env.kwargs: making"),
    ("total_steps: 1\nenv: {kwargs: {}}", "env.id: is missing"),
    ("", "x.yaml: expected keys and values"),
    (b"# caf\xe9\n", "line 1: this is not UTF-8 or UTF-16 text"),
])
def test_bad_files(text, message):
    assert message in refusal(text)
# fmt: on


def test_an_error_in_an_override_points_at_the_override():
    said = refusal(HEAD + "hparams:\n  gamma: 0.9\n", "hparams.gamma=7")
    assert said.startswith("error: in the override hparams.gamma=7: hparams.gamma: must be at most")
    assert "write overrides as dotted.key=value" in refusal(HEAD, "seed")


LAUGHS = "a0: &a0 [x, x]\n" + "".join(
    f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}, *a{n}]\n" for n in range(25)
)
GRIDS = ["gamma", "gae_lambda", "ent_coef", "vf_coef", "clip_range", "learning_rate"]
HUNDRED = [n / 100 for n in range(100)]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("#" * 2_000_000, "is over 1 MB"),
        ("a: " + "[" * 100_000, "nested over 32 deep"),
        ("a: &a [*a]", "nested over 32 deep"),
        ("a: &a {<<: *a}", "nested over 32 deep"),
        (LAUGHS, "counting each use of an alias"),
        (HEAD + "hparams:\n" + "".join(f"  {n}: {{grid: {HUNDRED}}}\n" for n in GRIDS), "limit is"),
        (HEAD + "trials: 1e6\nseeds: 1e6", "1,000,000,000,000 members"),
        (HEAD + "seeds: 1e6\ninclude: [{}, {}]", "2,000,000 members"),
        (f"name: &a {'x' * 10**5}\nsearch: [{'*a, ' * 999}]", "counting each use of an alias"),
    ],
    ids=[
        "size",
        "nesting",
        "cycle",
        "merge cycle",
        "aliases",
        "grid",
        "members",
        "included",
        "text",
    ],
)
def test_input_past_the_limits_is_refused_without_being_built(text, message):
    assert message in refusal(text)


def test_a_long_list_is_refused_before_its_end_is_read(monkeypatch):
    monkeypatch.setattr("jaxtune.config.yaml_text.MOST_VALUES", 500)
    assert "over 500 values, counting" in refusal("a: [" + "1, " * 300_000 + "}")


def test_a_fault_in_a_network_is_laid_at_the_override_that_names_it():
    overrides = ["hparams.n_envs=4", f"hparams.network={PROBES}:WithAWidth"]
    said = CliRunner().invoke(app, ["sweep", "env=CartPole-v1", "total_steps=9", *overrides]).stderr
    assert said.startswith("error: in the override hparams.network=")
    assert "hparams.network: the network raised TypeError" in said


@pytest.mark.parametrize(
    ("written", "advice"),
    [
        ({"normalize": True}, "norm_obs: true and norm_reward: true"),
        ({"n_timesteps": 1e5}, "not under hparams, set total_steps"),
        ({"num_minibatches": 4}, "batch_size to n_envs × n_steps divided by this"),
        ({"train_batch_size": 4000}, "n_steps to this divided by n_envs"),
        ({"learning_rate": "lin_0.001"}, "learning_rate: 0.001 and lr_schedule: linear"),
        ({"clip_range": "lin_0.2"}, "clip_schedule: linear"),
        ({"ent_coef": "lin_0.2"}, "not supported"),
        *(({name: 1}, "not supported") for name in ("full_std", "squash_output", "kl_coeff")),
        ({"vf_clip_param": 10}, "not supported"),
        ({"learning_rate": lambda: 0.1}, "Use jaxtune.Range or jaxtune.Choice to search"),
        ({"n_episodes": 3}, "Choose from"),
        ({"learning_rte": 3}, "Did you mean learning_rate"),
    ],
)
def test_another_tools_setting_gets_its_conversion_and_never_a_lookalike(written, advice):
    with pytest.raises(jt.ConfigError, match=advice):
        SearchSpace(jt.PPO.hyperparameters, written)
