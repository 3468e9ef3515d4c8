import shutil
from pathlib import Path

import jax
import numpy as np
import onnxruntime
import pytest
from typer.testing import CliRunner

import jaxtune as jt
from jaxtune.cli import app
from tests import probes
from tests.support import PROBES, flat, tune


def tune_with(network, out=None):
    """Every such run has the same program."""
    hparams = {"norm_obs": jt.Grid([False, True]), "network": network}
    return tune(hparams, out=out, trials=2, seeds=2)


@pytest.fixture(scope="module")
def result(tmp_path_factory):
    return tune_with(probes.Features(), tmp_path_factory.mktemp("run"))


def test_a_policy_normalises_raw_observations_and_each_member_has_its_own(result):
    obs = np.array([[0.5, -1], [3, 2], [1e6, 0]])
    actions = []
    for trial, seed in np.ndindex(2, 2):
        policy = result.policy(trial=trial, seed=seed)
        action, state = policy.predict(obs, deterministic=True)
        params, moments = policy._agent.params.network, policy._agent.obs_moments
        x = ((obs - moments.mean) / np.sqrt(moments.var)).clip(-10, 10) if trial else obs
        x = np.asarray(probes.Features().apply({"params": params["features"]}, x))
        layer, head = params["pi"]["layer_0"], params["pi"]["head"]
        expected = np.tanh(x @ layer["kernel"] + layer["bias"]) @ head["kernel"] + head["bias"]
        np.testing.assert_allclose(action, expected, atol=1e-5)
        assert float(moments.n) == pytest.approx(162 if trial else 0, abs=0.01)
        assert state is None
        actions.append(action)
    assert len(np.unique(actions, axis=0)) == 4

    best = actions[2 * result.best_agent.trial + result.best_agent.seed]
    policy = result.policy()
    np.testing.assert_allclose(policy.predict([3, 2], deterministic=True)[0], best[1], atol=1e-6)
    sampled = np.array([policy.predict(obs[0])[0] for _ in range(100)])
    assert sampled.std() > 0.5
    assert abs(sampled).max() == 2
    with pytest.raises(jt.ConfigError, match=r"Box\(\[2\]\), or a batch of them, but .* \(3,\)"):
        policy.predict([1, 2, 3])


def test_a_run_is_exported_by_the_files_suffix(result):
    obs = np.ones((2, 2), np.float32)
    result.export("out/policy.onnx", trial=1, seed=0)
    (action,) = onnxruntime.InferenceSession("out/policy.onnx").run(None, {"observation": obs})
    np.testing.assert_allclose(
        action, result.policy(1, 0).predict(obs, deterministic=True)[0], 1e-4
    )
    with pytest.warns(jt.JaxtuneWarning, match="Not in this entry") as lost:
        result.export("entry.yml")
    assert "this run's own Drift" in str(lost[0].message)
    for arguments, message in [
        (["x.zip"], "ends in .onnx"),
        (["x.yml", 1], "Only .onnx takes a trial"),
        ([result.path / "best.yaml"], "the run's own"),
    ]:
        with pytest.raises(jt.ConfigError, match=message):
            result.export(*arguments)


def test_a_recurrent_policy_carries_its_state_and_the_command_scores_it():
    hparams = {"network": "lstm", "lstm_hidden_size": 8, "n_envs": 16, "batch_size": None}
    hparams |= {"learning_rate": 0.02, "net_arch": []}
    env = {"id": probes.Recall, "kwargs": {"delay": 1}}
    result = tune(hparams, env=env, trials=1, total_steps=12_800, eval={"every": 12_800})
    policy, asked = result.policy(), [[0, 1], [0, 1]]
    _, state = policy.predict([[-1, 0], [1, 0]], deterministic=True)
    assert policy.predict(asked, state, deterministic=True)[0].tolist() == [0, 1]
    forgotten, _ = policy.predict(asked, state, episode_start=[True, True], deterministic=True)
    assert forgotten[0] == forgotten[1]
    action, _ = policy.predict([0, 1], policy.predict([1, 0])[1], deterministic=True)
    assert (action.shape, action) == ((), 1)

    scored = CliRunner().invoke(app, ["evaluate", str(result.path), "--episodes", "50"])
    assert scored.stdout.startswith("Trial 0, seed 0: score 1 over 50 new episodes."), scored.output


def test_a_network_whose_file_has_moved_is_found_through_config_yaml():
    Path("old").mkdir()
    shutil.copy(PROBES, "old/nets.py")
    path = tune_with("old/nets.py:Features").path
    Path("old").rename("new")
    with pytest.raises(jt.ConfigError, match="there is no file"):
        jt.load(path).policy()
    config = path / "config.yaml"
    config.write_text(config.read_text().replace("old/nets.py", "new/nets.py"))
    assert jt.load(path).policy().predict([0, 0])[0].shape == (2,)


def test_a_network_from_memory_serves_the_result_that_tune_returns(result):
    assert result.policy().predict([0, 0])[0].shape == (2,)
    with pytest.raises(jt.ConfigError, match="was given Features as a Python object"):
        jt.load(result.path).policy()


def test_apply_is_predict_inside_jit_and_vmap(result):
    policy, obs = result.policy(trial=1), np.float32([[0.5, -1], [3, 2], [-2, 0]])
    wanted, _ = policy.predict(obs, deterministic=True)
    for apply in (policy.apply, jax.jit(policy.apply), jax.jit(jax.vmap(policy.apply))):
        action, state = apply(obs)
        np.testing.assert_allclose(action, wanted, atol=1e-6)
        assert state is policy.initial_state() is None

    keys = jax.random.split(jax.random.key(0), 2)
    drawn = [
        policy.apply(obs, key=key)[0].tolist() for key in (*keys, jax.random.key_data(keys[0]))
    ]
    assert drawn[0] == drawn[2] != drawn[1]
    with pytest.raises(jt.ConfigError, match="Pass a random key as key="):
        policy.apply(obs, keys[0])


def test_apply_carries_a_recurrent_state_through_a_scan_and_obeys_a_mask():
    hparams = {"network": "lstm", "lstm_hidden_size": 3, "frame_stack": 2, "ortho_init": False}
    policy = tune(hparams, env=f"{PROBES}:Picker", trials=1, total_steps=16).policy()
    rng = np.random.default_rng(0)
    obs, starts = np.float32(9 * rng.normal(size=(12, 1))), np.arange(12) % 5 == 0
    masks = rng.random((12, 4)).argsort(axis=1) < 2

    def step(state, now):
        return policy.apply(now[0], state, episode_start=now[1], action_masks=now[2])[::-1]

    last, actions = jax.lax.scan(step, policy.initial_state(), (obs, starts, masks))
    state = None
    for nth, action in enumerate(actions):
        wanted, state = policy.predict(obs[nth], state, starts[nth], True, masks[nth])
        assert action == wanted
    assert masks[np.arange(12), actions].all()
    np.testing.assert_allclose(flat(last), flat(state), atol=1e-6)
    assert flat(last).any()
