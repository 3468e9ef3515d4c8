"""What the upgrades make of released folders, without training."""

import json

import pytest

import jaxtune as jt
from jaxtune.run.state import RunState
from jaxtune.run.tables import Tables
from jaxtune.store import folder, upgrades
from jaxtune.store.checkpoints import Checkpoints
from jaxtune.store.upgrades import format_2
from tests.scripted import scripted_run, scripted_spec, state_of
from tests.store.archives import unpack
from tests.support import manifest_of, small

OF_FORMAT_3 = ("began_in", "old_defaults", "task", "given", "accepted")
OF_0_2_0 = {"format": 2, "races": True}


def without(manifest, *keys):
    return {key: value for key, value in manifest.items() if key not in keys}


@pytest.mark.parametrize(
    ("name", "began_in"), [("format-1/pb2/finished", 1), ("release-0.2.0/race/finished", 2)]
)
def test_a_folder_keeps_the_conventions_of_its_release_and_every_evaluation(name, began_in):
    run = unpack(name)
    stored = folder.read_manifest(run)
    conventions = upgrades.conventions_of(stored)
    assert (stored["began_in"], conventions.keeps_bytes) == (began_in, False)
    assert conventions.race_sizes.is_the_default == (began_in == 2)

    saved, header = Checkpoints(run).newest(), list(jt.load(run).metrics)
    spec = scripted_spec(stored["experiment"] | {"env": small()["env"]})
    state = RunState(spec.job, header[4 : header.index("cut_episodes") + 1])
    state.restore(saved.sections, saved.notes["ledger"])
    assert Tables(state).metrics() == (run / "metrics.csv").read_text()


def test_every_file_of_a_new_folder_has_todays_format():
    run = scripted_run().path
    files = [json.loads((run / name).read_text()) for name in (folder.SUMMARY, folder.MANIFEST)]
    assert {x["format"] for x in [*files, Checkpoints(run).newest().notes]} == {upgrades.FORMAT}


@pytest.mark.parametrize(
    ("cell", "value"),
    [("1e-05", 1e-5), ("null", None), ("[64, 64]", [64, 64]), ("1e3", "1e3"), ("'-x", "-x")],
)
def test_an_old_cell_keeps_its_value(cell, value):
    assert format_2._metrics(["trial"], [["0", cell], ["1", cell]])[1] == [[value]]


def test_pb2_keeps_its_history_where_the_newest_checkpoint_holds_no_members():
    saved = Checkpoints(unpack("format-1/pb2/finished"))
    states = saved.newest().notes["ledger"]["scheduler_states"]
    assert max(states["0"]["ages"]) > 0
    newest = saved._read(saved.numbers()[-1])
    notes, sections = newest.notes | {"structures": {}}, {"ledger": newest.sections["ledger"]}
    upgrades.checkpoint(notes, sections, lambda number: saved._read(number).sections)
    assert notes["ledger"]["scheduler_states"] == states


@pytest.mark.parametrize(("losses", "odd"), [([], "loss"), (["loss", "new"], "new")])
def test_a_learner_with_other_losses_than_the_run_has_recorded_is_refused(losses, odd):
    saved = Checkpoints(scripted_run().path).newest()
    state = RunState(state_of(small()).job, ["train_return", *losses, "cut_episodes"])
    with pytest.raises(jt.ConfigError, match=f"^{odd} is not both in this run's metrics"):
        state.restore(saved.sections, saved.notes["ledger"])


def test_accepting_changes_takes_no_key_of_an_old_folder_for_removed():
    experiment = small(space="default")
    written = without(manifest_of(scripted_spec(experiment)), *OF_FORMAT_3)
    stored = upgrades.manifest(written | {"format": 2, "races": True})
    experiment["run"]["accept_changes"] = True
    assert scripted_spec(experiment, stored).origin["accepted"] == []


@pytest.mark.parametrize(
    ("algo", "env", "then"),
    [
        ("dqn", "CartPole-v1", {"layer_norm": False, "lr_schedule": "constant"}),
        ("sac", "Pendulum-v1", {"ent_coef": "auto", "tau": jt.Range(0.002, 0.1, log=True)}),
    ],
)
def test_a_run_keeps_the_default_space_that_it_began_with(algo, env, then):
    experiment = {"env": env, "algo": algo, "total_steps": 4000, "trials": 4, "space": "default"}
    then = then | {"n_steps": 1, "learning_rate": jt.Range(1e-4, 1e-2, log=True)}
    began = scripted_spec(experiment | {"hparams": then})
    stored = upgrades.manifest(without(manifest_of(began), *OF_FORMAT_3) | OF_0_2_0)
    assert scripted_spec(experiment, stored).written == began.written
    assert scripted_spec(experiment).written["hparams"]["n_steps"] == 3


@pytest.mark.parametrize("scheduler", ["pbt", jt.PBT()])
def test_a_run_keeps_the_defaults_of_pbt_that_it_began_with(scheduler):
    then = jt.PBT(quantile=0.25, factors=[0.8, 1.25], burn_in=0)
    began = scripted_spec(small(scheduler=then))
    stored = upgrades.manifest(without(manifest_of(began), *OF_FORMAT_3) | OF_0_2_0)
    assert scripted_spec(small(scheduler=scheduler), stored).written == began.written
    assert scripted_spec(small(scheduler=scheduler)).written["scheduler"]["burn_in"] == 40
