"""The cache that skips tracing must never give a program of other code or other data."""

import dataclasses
import inspect
import os
import subprocess
import sys
from pathlib import Path

import jax
import pytest

from jaxtune.engine import program_cache
from jaxtune.engine.steps import all_steps
from tests.sharing import key_of_program
from tests.support import PROBES, ROOT, program_of, small, study_of

CODE = f"""
import numpy as np
from jax.extend.core import Primitive
{(ROOT / "experiments" / "reinforce.py").read_text()}

TABLE, HIDDEN = np.arange(4.0), np.arange(6.0)
own = Primitive("sin")
own.def_abstract_eval(lambda x: x)


@jax.jit
def behind_a_jit(time):
    total, _ = jax.lax.scan(lambda total, x: (total + x, None), 0.0, HIDDEN)
    return total * time


class Task(jt.Env):
    observation_space, action_space, max_steps = jt.Box(0, 9, (1,)), jt.Discrete(3), 4

    def reset(self, key, params):
        return 0, jnp.ones(1)

    def step(self, key, time, action, params):
        reward = action * 0.125 + jnp.asarray(TABLE)[time] + behind_a_jit(time) + 0.5**time
        return jt.Step(time + 1, jnp.ones(1), reward, False, False)


class Test(Task):
    def reset(self, key, params):
        return 1, jnp.ones(1)


class Decaying(Reinforce):
    def n_pieces(self, hp):
        return 2

    def begin_review(self, agent, hp):
        return 0.0

    def review(self, agent, hp, span, carry):
        return span["reward"] * 0.75**carry, carry + 1

    def begin_update(self, agent, hp, key, budget_left):
        return jt.Update(losses=jnp.zeros(1), work=0)

    def learn(self, agent, hp, rollout, reviewed, update, piece):
        agent, learnt = super().learn(agent, hp, rollout, reviewed, update, piece)
        return agent * 0.99**update.work, learnt._replace(work=update.work + 1)
"""


def experiment(code, name="own.py"):
    Path(name).write_text(code)
    keys = {"env": f"{name}:Task", "algo": f"{name}:Decaying", "total_steps": 128}
    return keys | {"eval": {"env": f"{name}:Test", "episodes": 2}, "hparams": {"n_steps": 8}}


def key_of(keys):
    program = program_of(study_of(keys))
    return key_of_program(program, program.signatures())


@pytest.fixture
def unplayed(monkeypatch):
    """Playing an environment to check it would compile."""
    monkeypatch.setattr("jaxtune.engine.env_checks.played_findings", lambda *_, **__: [])


@pytest.mark.usefixtures("unplayed")
def test_every_change_of_code_or_data_makes_another_key():
    changes = [
        ("0.125", "0.12500002"),
        ("np.arange(4.0)", "np.array([0, 1, 2, 3.000001])"),
        ("np.arange(6.0)", "-np.arange(6.0)"),
        ("total + x", "total - x"),
        ("return 0, jnp.ones(1)", "return 2, jnp.ones(1)"),
        ("return 1, jnp.ones(1)", "return 2, jnp.ones(1)"),
        ("jt.Discrete(3), 4", "jt.Discrete(3), 3"),
        ("reward, False, False", "reward, False, True"),
        ("reward, False, False", "reward, True, False"),
        ("jnp.zeros(self.shape)", "jnp.ones(self.shape)"),
        ("logits.argmax", "logits.argmin"),
        ("return 2\n", "return 3\n"),
        ("work=0", "work=1"),
        # At a first step, these four are Python numbers to the power of 0.
        ("0.5**time", "0.6**time"),
        ("0.75**carry", "0.8**carry"),
        ("0.99**update", "0.9**update"),
        ("update.work + 1", "update.work + 2"),
    ]
    assert all(CODE.count(old) == 1 for old, _ in changes)
    codes = [CODE, *(CODE.replace(*change) for change in changes)]
    keys = [key_of(experiment(code, f"own_{nth}.py")) for nth, code in enumerate(codes)]
    assert None not in keys
    assert len(set(keys)) == len(codes)
    assert key_of(experiment(f"# Only a comment is new.\n{CODE}")) == keys[0]


@pytest.mark.usefixtures("unplayed")
def test_versions_and_settings_make_another_key_and_arguments_do_not(monkeypatch):
    keys = experiment(CODE)
    seen = [key_of(keys)]
    assert key_of(keys | {"seed": 1, "hparams": {"n_steps": 8, "gamma": 0.5}}) == seen[0]
    seen.append(key_of(keys | {"seeds": 3}))
    seen.append(key_of(keys | {"run": {"plan": "vmap"}}))
    seen.append(key_of(keys | {"eval": keys["eval"] | {"max_steps": 3}}))
    with jax.threefry_partitionable(False):
        seen.append(key_of(keys))
    monkeypatch.setenv("XLA_FLAGS", os.environ["XLA_FLAGS"] + " --xla_cpu_enable_fast_math=true")
    seen.append(key_of(keys))
    monkeypatch.setattr(jax, "__version__", "0.99.0")
    seen.append(key_of(keys))
    monkeypatch.setattr(program_cache, "_own_source", lambda: "a later jaxtune")
    seen.append(key_of(keys))
    assert len(set(seen)) == len(seen)


@pytest.mark.usefixtures("unplayed")
@pytest.mark.parametrize(
    "unseen",
    [
        "own.bind(0.5)",
        "jax.pure_callback(np.sin, jnp.ones(()), 0.5, vmap_method='expand_dims')",
        "(jax.debug.print('here') or 1)",
    ],
)
def test_a_program_that_depends_on_what_a_trace_does_not_show_has_no_key(unseen):
    assert key_of(experiment(CODE.replace("0.125", unseen))) is None


def methods_called(action, *objects):
    called = set()

    def noting(name, method):
        return lambda *arguments, **keys: called.add(name) or method(*arguments, **keys)

    with pytest.MonkeyPatch.context() as patch:
        for kind in set(map(type, objects)):
            for name in dir(kind):
                if name[0] != "_" and inspect.isfunction(x := inspect.getattr_static(kind, name)):
                    patch.setattr(kind, name, noting(f"{kind.__name__}.{name}", x))
        action()
    return called


OFF_POLICY = {"total_steps": 200, "hparams": {"net_arch": [4], "batch_size": 4}}


@pytest.mark.usefixtures("unplayed")
@pytest.mark.parametrize(
    "keys",
    [
        small(env=f"{PROBES}:Picker"),
        small(env=f"{ROOT}/tests/released/own_code.py:Choir"),
        OFF_POLICY | {"algo": "dqn", "env": "gymnasium:CartPole-v1"},
        OFF_POLICY | {"algo": "sac", "env": "Pendulum-v1"},
    ],
    ids=["masks", "agents", "host", "sac"],
)
def test_the_key_reads_all_the_methods_of_learners_and_environments_that_a_program_does(keys):
    program = program_of(study_of(keys))
    signatures, copy = program.signatures(), dataclasses.replace(program.workload)
    _ = copy.ring_shapes, copy.buffer_shapes  # whose tracing is no part of the key
    parts = copy.learner, copy.env, copy.scoring.env
    in_the_key = methods_called(lambda: all_steps(copy), *parts)
    in_the_program = methods_called(lambda: [f.trace(*x) for f, x in signatures.values()], *parts)
    assert len(in_the_program) >= 7
    assert not in_the_program - in_the_key
    assert key_of_program(program, signatures)


def test_a_cached_run_traces_no_loop_and_gives_the_results_of_a_cold_one(tmp_path):
    script = """
import jaxtune as jt
from jaxtune.engine.training import Trainer
train, traced = Trainer.train, []
Trainer.train = lambda *arguments: traced.append(1) or train(*arguments)
result = jt.tune(%r, quiet=True)
print(len(traced), *result.metrics["score"], *result.metrics["policy_loss"])
"""

    def run(code):
        command = [sys.executable, "-c", script % experiment(code)]
        env = os.environ | {"XDG_CACHE_HOME": str(tmp_path)}
        done = subprocess.run(command, env=env, capture_output=True, text=True, timeout=200)
        assert (done.returncode, done.stderr) == (0, ""), done.stderr
        traced, *numbers = done.stdout.split()
        return int(traced), numbers

    code = CODE.replace("behind_a_jit(time) + ", "")
    code = code.replace("jnp.zeros(self.shape)", "jax.random.orthogonal(key, 3)[:1]")  # by LAPACK
    traced, cold = run(code)
    assert traced == 1
    # An entry that is damaged is made again, this time from JAX's own entries.
    (entry,) = Path("jaxtune").glob("train-jaxtune-*-cache")
    entry.write_bytes(entry.read_bytes()[:-1])
    assert run(code) == (1, cold)
    assert run(code) == (0, cold)
    traced, changed = run(code.replace("0.125", "0.250"))
    assert traced == 1
    assert changed != cold
