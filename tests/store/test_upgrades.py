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
from tests.support import manifest_of, small, spec_of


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
    written = manifest_of(scripted_spec(experiment))
    stored = upgrades.manifest(written | {"format": 2, "races": True})
    experiment["run"]["accept_changes"] = True
    assert spec_of(experiment, stored).origin["accepted"] == []
