import jax.numpy as jnp
import numpy as np
import pytest
from typer.testing import CliRunner

import jaxtune as jt
from jaxtune.cli import app
from tests import probes
from tests.envs.support import play_here
from tests.support import ROOT

HERE, HOST = "tests.envs.test_check_env", ROOT / "tests" / "envs" / "host_probes.py"


class Branching(probes.Constant):
    def step(self, key, state, action, params):
        return jt.Step(state, jnp.ones(1), 1 if action == 1 else 0, False)


class Indexing(probes.Constant):
    def step(self, key, state, action, params):
        return jt.Step(state, jnp.ones(1), np.arange(2)[action], False)


class Sloppy(probes.Corridor):
    def step(self, key, cell, action, params):
        return jt.Step(cell, cell + 1.5, 1 / (0.0 * action), False)


@pytest.mark.parametrize(
    ("env", "status", "lines"),
    [
        ("cartpole-v1", 0, ["ok    jit and vmap", "ok    episode ends", "steps a second"]),
        ("gymnasium:Blackjack-v1", 0, ["Tuple(Discrete(32), ", "ok    seeding", "steps a second"]),
        ("{id: Battle, kwargs: {map_size: 12, max_cycles: 9}}", 0, ["'red': 2", "ok    bounds"]),
        (f"{HERE}:Branching", 1, ["at test_check_env.py:17", "Use jnp.where"]),
        (f"{HERE}:Indexing", 1, ["index data as jnp.asarray(data)[i]"]),
        (
            f"{HERE}:Sloppy",
            1,
            ["holds fractions", "the reward is NaN or infinite", "reaches 2.5, outside 0 to 2"],
        ),
        (
            f"{HOST}:Gaps",
            1,
            [
                "FAIL  values: the observation",
                "warn  bounds",
                "ok    seeding",
                "warn  episode ends",
            ],
        ),
        (
            f"{{id: '{HOST}:Drift', kwargs: {{fault: crashes, victim: all}}}}",
            1,
            ["ended by Killed"],
        ),
        ("Taxi-v4", 2, ["Did you mean gymnasium:Taxi-v4?"]),
    ],
    ids=lambda value: value.rpartition(":")[2] if isinstance(value, str) else "",
)
def test_each_finding_is_told_in_the_users_terms(env, status, lines, monkeypatch):
    monkeypatch.setattr("jaxtune.task.runtimes.hosted.SECONDS_THOROUGHLY", 0.1)
    if env.endswith("Gaps"):  # other cases play in real workers
        play_here(monkeypatch)
    result = CliRunner().invoke(app, ["check-env", env])
    assert result.exit_code == status, result.output
    for line in lines:
        assert line in result.output


def test_from_python_it_prints_the_checks_and_raises_if_one_fails(capsys):
    jt.check_env({"id": probes.Corridor})
    assert "ok    jit and vmap" in capsys.readouterr().out
    with pytest.raises(jt.ConfigError, match=r"(?s)holds fractions.*reward is NaN"):
        jt.check_env(Sloppy())
    assert "FAIL  values" in capsys.readouterr().out
    with pytest.raises(jt.ConfigError, match=r"^against: is no Gymnasium environment"):
        jt.check_env(probes.Corridor, against=probes.Corridor)
