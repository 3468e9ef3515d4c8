"""Population Based Training in whole runs."""

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

import jaxtune as jt
from jaxtune.cli import app
from jaxtune.report.page import page
from jaxtune.run.leaders import find_winner
from jaxtune.search.checked_scheduler import Copy
from jaxtune.selection import lineage
from jaxtune.setup.dry_run import describe
from tests.engine.support import tiny
from tests.run import score_probes
from tests.run.stopping import assert_same_results
from tests.scripted import scripted_run, state_of
from tests.support import counting_compiles, plan_of, small, small_pbt

MUTATED = ["learning_rate", "n_steps", "n_epochs"]


def scripted_pbt(hparams=(), **keys):
    return scripted_run(**small_pbt(hparams, **keys))


def clone(state, member, donor, rate):
    rows = np.arange(len(state.members))
    state.record_round(rows, rows < 0, [Copy(member, donor, {"learning_rate": rate})], {})


@pytest.fixture(scope="module")
def watched(tmp_path_factory):
    with counting_compiles() as compiled:
        return jt.tune(small_pbt(), out=tmp_path_factory.mktemp("pbt"), quiet=True), compiled


@pytest.fixture(scope="module")
def result(watched):
    return watched[0]


def test_nothing_compiles_twice(watched):
    result, compiled = watched
    assert result.lineage["round"].unique().tolist() == [1, 2, 3, 4, 5, 6]
    programs = ["jit(start)", "jit(train)", "jit(evaluate)", "jit(clone)", "jit(schedule)"]
    assert [compiled.count(name) for name in programs] == [1] * 5
    assert compiled[-1] == "jit(schedule)"


def test_it_resumes_exactly_from_a_round(result, interrupt_at):
    interrupt_at("clone", 2)
    with pytest.raises(KeyboardInterrupt):
        jt.tune(small_pbt(), out="run", quiet=True)
    assert_same_results(jt.tune("run", quiet=True), result)


def test_each_round_copies_the_best_of_each_seed_over_its_worst_on_fresh_scores(result):
    assert len(result.lineage) == 6 * 2
    for copy in result.lineage.itertuples():
        reached = result.metrics.query(f"seed == {copy.seed} and step >= {48 * copy.round}")
        fresh = reached.groupby("trial").first()
        assert (copy.trial, copy.trial_score) == (fresh["score"].idxmin(), fresh["score"].min())
        assert (copy.donor, copy.donor_score) == (fresh["score"].idxmax(), fresh["score"].max())
        assert copy.step == fresh["step"][copy.trial] < 48 * copy.round + 24


def test_lineage_agrees_with_the_hyperparameters_in_metrics(result):
    for (trial, seed), rows in result.metrics.groupby(["trial", "seed"]):
        copies = result.lineage.query(f"trial == {trial} and seed == {seed}").set_index("step")
        expected = rows.iloc[0][MUTATED].tolist()
        for _, evaluated in rows.iterrows():
            assert evaluated[MUTATED].tolist() == expected
            if evaluated["step"] in copies.index:
                copy = copies.loc[evaluated["step"]]
                assert [copy[f"{name}_old"] for name in MUTATED] == expected
                expected = [copy[f"{name}_new"] for name in MUTATED]
    by_step = result.metrics.set_index(["trial", "seed", "step"])
    for copy in result.lineage.itertuples():
        assert copy.n_steps_donor == by_step["n_steps"][copy.donor, copy.seed, copy.donor_step]
    assert set(result.metrics["n_steps"]) == {4, 8, 12}


def test_members_are_ranked_and_best_yaml_retrains_the_winners_schedule(result):
    top = result.members.loc[result.members["score"].idxmax()]
    assert (result.best.trial, result.best.seed) == (top["trial"], top["seed"])
    assert result.trials["trial"][0] == result.best.trial
    retrained = scripted_run(config=result.path / "best.yaml")
    assert retrained.best.hparams == result.best.hparams
    assert (retrained.summary["scheduler"], len(retrained.lineage)) == (None, 0)
    assert "total_steps: 320" in (result.path / "best.yaml").read_text()
    assert retrained.members[retrained.varied].iloc[0].tolist() == top[retrained.varied].tolist()


def test_the_winners_schedule_follows_its_ancestors():
    """Copies 1 → 2 → 0, and others that its weights had no part in."""
    include = [
        {"learning_rate": rate, "gamma": gamma}
        for rate, gamma in [(0.1, 0.5), (0.2, 0.6), (0.3, 0.7)]
    ]
    state = state_of(small(trials=0, include=include, scheduler=jt.PBT(interval=32)))
    for steps, member, donor, rate in [
        ([32, 34, 40], 2, 1, 0.002),
        ([64, 64, 70], 0, 2, 0.003),
        ([96] * 3, 2, 1, 0.004),
    ]:
        state.members.steps[:] = steps
        clone(state, member, donor, rate)
    state.members.score[:] = [9, 1, 1]
    winner = find_winner(state, None).leader
    # The weights had 34 steps as trial 1, then 30 as trial 2.
    assert winner.config["learning_rate"] == jt.Schedule({0: 0.2, 34: 0.002, 64: 0.003})
    assert winner.config["gamma"] == state.config_of(0)["gamma"] == 0.6


def test_a_clone_that_is_behind_its_donor_takes_the_weights_through_a_schedule_again():
    state = state_of(
        small({"ent_coef": jt.Schedule({0: 0.5, 20: 0})}, scheduler=jt.PBT(interval=32))
    )
    state.members.steps[:] = [16, 32, 32, 32]
    clone(state, 0, 1, 0.002)
    state.members.score[0] = 1
    winner = find_winner(state, None).leader
    assert winner.config["ent_coef"] == jt.Schedule({0: 0.5, 20: 0, 32: 0.5, 36: 0})


def test_a_dry_run_tells_the_rounds():
    told = describe(plan_of(tiny(scheduler=jt.PBT(interval=48))), [])
    assert "Rounds:   pbt every 48 steps from step 48, mutating learning_rate" in told


def test_members_that_have_finished_are_not_replaced():
    late = scripted_pbt(total_steps=48, scheduler=jt.PBT(interval=47))
    assert late.lineage.empty


def test_the_lineage_command_tells_the_ancestry_in_plain_lines(result):
    last = result.lineage.iloc[-1:].to_dict("records")[0]
    member = ["--trial", str(last["trial"]), "--seed", str(last["seed"])]
    told = CliRunner().invoke(app, ["lineage", str(result.path), *member]).stdout
    chain = lineage.ancestry(result.lineage.to_dict("records"), last["trial"], last["seed"])
    assert told.count(" copied trial ") == len(chain)
    assert (
        f"At step {last['step']} trial {last['trial']} (score {last['trial_score']:.4g}) "
        f"copied trial {last['donor']}" in told
    )
    assert (
        f"learning_rate went from {last['learning_rate_donor']:.4g} "
        f"to {last['learning_rate_new']:.4g}" in told
    )
    assert (
        CliRunner()
        .invoke(app, ["lineage", str(result.path)])
        .stdout.startswith(f"Trial {result.best.trial}, seed {result.best.seed}")
    )
    refused = CliRunner().invoke(app, ["lineage", str(result.path), "--trial", "9"])
    assert (refused.exit_code, refused.stderr) == (
        2,
        "error: there is no trial 9. Choose from 0 to 3.\n",
    )


def test_diverged_members_never_donate_and_come_back_at_their_donors_step():
    wild = [{"learning_rate": 1e30, "n_steps": 4, "n_epochs": 2}] * 2
    result = jt.tune(small_pbt(include=wild, trials=2), quiet=True)
    first = result.lineage.query("round == 1")
    assert first["trial"].tolist() == [0, 1, 0, 1]
    assert first["trial_score"].isna().all()
    assert first["donor"].min() >= 2
    assert set(result.members["status"]) == {"finished"}
    assert result.members["steps"].min() >= 320

    # Their weights are as old as the donors', so they neither train on past the end nor rewind
    # the linear schedule. The steps that they missed are not counted as trained.
    assert first["step"].equals(first["donor_step"])
    again = result.metrics.query("trial < 2").groupby(["seed", "trial"])["step"].min()
    assert (again.to_numpy() > first["donor_step"].to_numpy()).all()
    assert [x["diverged_at"] for x in result.summary["revived"]] == [8] * 4
    missed = (first["donor_step"] - 8).sum()
    assert result.summary["env_steps"] == result.members["steps"].sum() - missed
    assert '<td data-number="8">' in page(result).partition("What diverged")[2]


def test_a_diverged_member_stays_so_if_its_donor_has_finished():
    wild = [{"learning_rate": 1e30, "n_steps": 4, "n_epochs": 2}]
    late = scripted_pbt(include=wild, trials=3, total_steps=48, scheduler=jt.PBT(interval=47))
    assert late.members["status"][0] == "diverged"


def test_each_seed_is_a_population_of_its_own():
    alone = scripted_pbt(seeds=1)
    expected = scripted_pbt().lineage.query("seed == 0").reset_index(drop=True)
    pd.testing.assert_frame_equal(alone.lineage, expected, rtol=1e-3)


def test_burn_in_mutate_and_mode_take_effect():
    scheduler = jt.PBT(interval=48, burn_in=150, mutate=["learning_rate"])
    copies = scripted_pbt(scheduler=scheduler, eval={"mode": "min"}).lineage
    assert (copies["step"] // 48).tolist() == [4, 4, 5, 5, 6, 6]
    assert (copies["n_epochs_new"] == copies["n_epochs_donor"]).all()
    assert (copies["learning_rate_new"] != copies["learning_rate_donor"]).all()
    assert (copies["donor_score"] < copies["trial_score"]).all()


@pytest.mark.parametrize(
    ("settings", "rounds"),
    [
        ({}, [96, 128, 160, 192, 224, 256, 288]),
        ({"burn_in": 0}, [32, 64, 96, 128, 160, 192, 224, 256, 288]),
        ({"interval": 64}, [64, 128, 192, 256]),
    ],
)
def test_the_default_rounds_begin_after_a_quarter_of_the_run(settings, rounds):
    result = scripted_run(**small(scheduler=jt.PBT(**settings), total_steps=320))
    assert result.lineage["step"].tolist() == rounds


@pytest.mark.parametrize("kind", [jt.PBT, jt.MFPBT])
def test_with_nothing_to_mutate_members_only_copy(kind):
    scheduler, rates = kind(interval=32, mutate=[]), [0.001 * n for n in range(1, 9)]
    experiment = small({"learning_rate": jt.Grid(rates)}, trials=8, scheduler=scheduler)
    result = scripted_run(**experiment)
    assert len(result.lineage) >= 4
    assert {*result.members["learning_rate"]} < {*rates}
    assert result.best.hparams["learning_rate"] in rates
    assert "from step 32, mutating nothing" in describe(plan_of(experiment), [])
    assert "<table" in page(result)
    command = ["lineage", str(result.path), "--trial", str(result.lineage["trial"].iloc[-1])]
    assert "copied trial" in CliRunner().invoke(app, command).stdout


class PaysByTheEpisode(score_probes.Pays):
    def step(self, key, state, action, params):
        return jt.Step(state, jnp.zeros(1), action[0] + 100 * jax.random.normal(key), True)


@pytest.mark.parametrize("env", [PaysByTheEpisode, score_probes.PaysInPython])
def test_a_population_plays_the_same_episodes_so_that_luck_is_not_copied(env):
    """Also where its members overshoot a round by different steps."""
    hparams = {"end": jt.Grid([1, 2, 3]), "n_steps": jt.Grid([7, 8])}
    keys = {"scheduler": jt.PBT(interval=48, mutate=[]), "seeds": 2, "validate": None}
    result = score_probes.tune(env=env, hparams=hparams, eval={"episodes": 2}, **keys)
    rows = result.metrics
    luck = (rows["score"] - rows["end"]).groupby([rows["seed"], rows["step"] // 8])
    assert (luck.size() == 6).all()
    assert (luck.max() - luck.min()).max() < 1e-3
    assert luck.mean().round(2).is_unique
    assert set(result.members["end"]) == {3}


def test_members_copy_only_their_own_structure_and_keep_it():
    hparams = {"net_arch": jt.Choice([[8], [3]])}
    result = scripted_pbt(hparams, trials=8)
    arch = result.members.drop_duplicates("trial").set_index("trial")["net_arch"]
    takers, donors = (arch[result.lineage[who]].tolist() for who in ("trial", "donor"))
    assert takers == donors
    assert set(takers) == {"[8]", "[3]"}
    assert "net_arch_new" not in result.lineage
    with pytest.raises(jt.JaxtuneWarning, match="1 have none to copy, such as trial 0"):
        plan_of(small_pbt(include=[{"n_envs": 1, "n_steps": 4}]))


def test_pb2_runs_on_the_same_exploit_step():
    result, bandit = scripted_pbt(), scripted_pbt(scheduler=jt.PB2(interval=48, window=16))
    assert bandit.lineage.iloc[:2, :6].equals(result.lineage.iloc[:2, :6])
    assert bandit.lineage["learning_rate_new"].between(1e-4, 1e-2).all()
    assert set(bandit.lineage["n_steps_new"]) <= {4, 8, 12}
    assert bandit.summary["scheduler"] == "pb2"


def test_clones_take_the_weights_of_donors_in_their_own_program():
    scheduler = jt.PBT(interval=80, mutate=["end"])
    hparams = {"n_envs": jt.Grid([1, 2]), "end": jt.Range(1.0, 1.001), "luck": 100}
    result = score_probes.tune(hparams=hparams, trials=8, scheduler=scheduler, validate=None)
    assert len(result.lineage) == result.summary["programs"] == 2
    ends = result.members["score"][result.lineage["trial"]].tolist()
    assert ends == pytest.approx(result.lineage["donor_score"].tolist(), abs=0.01)


def test_what_a_user_of_ray_would_write_is_not_ignored():
    class Explores(jt.PBT):
        def decide(self, round, state):
            return jt.Decision()

    with pytest.raises(jt.ConfigError, match="decide of Explores would never be called"):
        scripted_run(scheduler=Explores())
    with pytest.raises(jt.ConfigError, match=r"Did you mean interval\? It counts environment"):
        jt.PBT(perturbation_interval=4)
    with pytest.warns(jt.JaxtuneWarning, match="counts steps, not iterations"):
        scripted_run(scheduler=jt.PBT(burn_in=3))
