"""A run that is stopped, killed or damaged resumes to the results of an unbroken one."""

import errno
import functools
import json
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from typer.testing import CliRunner

import jaxtune as jt
from jaxtune.cli import app
from jaxtune.run.launch import Launch
from jaxtune.search.samplers import sobol
from jaxtune.store.checkpoints import Checkpoints
from jaxtune.store.folder import claimed
from tests import probes
from tests.engine.support import tiny
from tests.run.stopping import ALWAYS, assert_same_results, assert_same_tables, doomed
from tests.scripted import ScriptedTrainer, by_rate, scripted_run
from tests.support import PROBES, counting_compiles, small, small_pbt

EXPERIMENTS = {
    "sweep": tiny(),
    "pbt": tiny(scheduler={"type": "pbt", "interval": 48}, total_steps=320, seeds=2),
}


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    folder = tmp_path_factory.mktemp("unbroken")
    return functools.cache(lambda kind: jt.tune(EXPERIMENTS[kind], out=folder / kind, quiet=True))


@pytest.fixture
def half_run():
    """A scripted run in the folder "run", that Ctrl-C has stopped at its second evaluation."""

    def interrupt(rows):
        if rows["step"].max() == 64:
            signal.raise_signal(signal.SIGINT)

    with pytest.raises(KeyboardInterrupt):
        scripted_run(out="run", callbacks=[interrupt])


def files_in(folder):
    return {
        path: path.read_bytes()
        for path in Path(folder).rglob("*")
        if path.is_file() and path.suffix not in (".lock", ".html")
    }


@pytest.mark.parametrize(
    "kills",
    [[("saving", 5)], pytest.param([("clone", 1), ("saving", 3)], marks=pytest.mark.release)],
)
def test_sigkill_loses_nothing(unbroken, kills):
    expected, steps = unbroken("pbt"), 0
    for point, count in kills:
        killed = doomed(EXPERIMENTS["pbt"] | {"run": ALWAYS}, point, count, "SIGKILL")
        assert killed.returncode == -signal.SIGKILL, killed.stderr
        assert point != "saving" or list(Path("my run/checkpoints").glob("*-tmp"))
        before = steps
        steps = Checkpoints(Path("my run")).newest().sections["ledger"]["steps"].sum()
        assert steps > before
    assert_same_results(jt.tune("my run", run={"checkpoint_every": "60s"}, quiet=True), expected)
    assert not list(Path("my run").rglob("*-tmp"))


def test_sigterm_saves_and_prints_the_command_that_resumes(unbroken):
    stopped = doomed(tiny(), "train_towards", 3, "SIGTERM")
    assert stopped.returncode == 143
    assert stopped.stderr.endswith("To resume: python -m jaxtune.sweep 'my run'\n")
    summary = jt.load("my run").summary
    assert (summary["status"], summary["env_steps"]) == ("interrupted", 3 * 4 * 16)
    assert Checkpoints(Path("my run")).newest().sections["ledger"]["steps"].sum() == 3 * 4 * 16
    Path("my run").rename("moved é")
    assert CliRunner().invoke(app, ["sweep", "moved é"]).exit_code == 0
    assert_same_results(jt.load("moved é"), unbroken("sweep"))


def test_ctrl_c_is_status_130(interrupt_at):
    Path("x.json").write_text(json.dumps(tiny()))
    interrupt_at("finish_evaluation", 5)  # the last, after which nothing is left to train
    assert CliRunner().invoke(app, ["sweep", "x.json"]).exit_code == 130


def test_finished_shifts_are_saved_once_and_the_layout_may_change(interrupt_at):
    experiment = tiny(trials=12, run={"devices": 2, "max_memory": "3kB"})
    expected = jt.tune(experiment, quiet=True)
    saved = Checkpoints(expected.path)
    has_state = ["ledger" in saved.read(number).notes for number in saved.numbers()]
    assert has_state == [False, True, True], "the first shift, the last, and the play-off"
    assert expected.policy(trial=0).predict([0, 0])[0].shape == (2,)

    interrupt_at("evaluate", 7)
    with pytest.raises(KeyboardInterrupt):
        jt.tune(experiment, out="run", quiet=True)
    first_shift = files_in("run/checkpoints/0")
    shutil.copytree("run", "copy")
    assert_same_results(jt.tune("run", quiet=True), expected)
    assert files_in("run/checkpoints/0") == first_shift

    elsewhere = jt.tune("copy", run={"devices": 3, "max_memory": "auto"}, quiet=True)
    assert elsewhere.members["score"].tolist() == pytest.approx(
        expected.members["score"].tolist(), rel=1e-3
    )
    assert len(elsewhere.metrics) == len(expected.metrics)


def test_a_finished_run_has_nothing_left_to_do(unbroken):
    before = unbroken("sweep")
    files = files_in(before.path)
    with counting_compiles() as compiled:
        jt.tune(before.path, run={"devices": 1}, quiet=True)
    assert files_in(before.path) == files
    assert "jit(train)" not in compiled


@pytest.mark.parametrize("kind", [small, small_pbt])
def test_raising_total_steps_extends_a_run(kind):
    experiment = kind({"lr_schedule": "constant"}, total_steps=320, eval={"every": None})
    scripted_run(config=experiment, out="run")
    extended = scripted_run(config=experiment, total_steps=480, out="run")
    assert_same_tables(
        extended, scripted_run(config=experiment, total_steps=480, eval={"every": 32})
    )


def test_a_run_that_is_extended_goes_on_from_its_weights(unbroken):
    shutil.copytree(unbroken("sweep").path, "run")
    extended = jt.tune("run", total_steps=224, quiet=True)
    assert_same_results(extended, jt.tune(tiny(total_steps=224), quiet=True))


def test_raising_trials_adds_to_a_run_whose_draws_are_kept(monkeypatch):
    before = scripted_run()
    shutil.copytree(before.path, "run")
    monkeypatch.setattr(sobol, "draw_at", lambda space, point: {"learning_rate": 1e-3})
    grown = scripted_run(config="run", trials=8)
    assert grown.members.head(4).equals(before.members)
    assert grown.members.tail(4)["learning_rate"].tolist() == [1e-3] * 4
    assert grown.metrics["trial"].value_counts().tolist() == [5] * 8


def test_lifting_a_stop_resumes():
    for _ in range(2):
        assert set(scripted_run(stop={"score": -1000}, out="run").members["steps"]) == {32}
    assert_same_tables(scripted_run(out="run"), scripted_run())


@pytest.mark.parametrize(
    ("kind", "changes", "message"),
    [
        (
            small,
            {"hparams": {"gamma": 0.5}, "seed": 1},
            r"seed: 0 → 1\n  hparams.gamma: 0.99 → 0.5",
        ),
        (small, {"total_steps": 80}, "total_steps: 160 → 80"),
        (small_pbt, {"total_steps": 640}, r"320 → 640 \(the learning rate has been annealed"),
        (small_pbt, {"trials": 8}, r"4 → 8 \(a scheduler's population is fixed"),
    ],
)
def test_another_experiment_is_refused_with_the_difference(kind, changes, message):
    path = scripted_run(config=kind()).path
    before = files_in(path)
    with pytest.raises(jt.ConfigError, match=message):
        jt.tune(path, **changes)
    assert files_in(path) == before


def test_an_environment_file_may_move_and_accepted_changes_must_fit_the_checkpoint(unbroken):
    shutil.copytree(unbroken("sweep").path, "run")
    Path("probes.py").write_text(PROBES.read_text() + "# edited\n")
    jt.tune("run", env="probes.py:Drift", quiet=True)

    before = files_in("run")
    Path("probes.py").write_text(PROBES.read_text().replace('"noise":', '"wind":'))
    with pytest.warns(jt.JaxtuneWarning), pytest.raises(jt.ConfigError, match="the code now needs"):
        jt.tune("run", env="probes.py:Drift", total_steps=320, run={"accept_changes": True})
    assert files_in("run") == before


def test_an_object_from_memory_is_needed_again(interrupt_at, capsys):
    interrupt_at("evaluate", 1)
    with pytest.raises(KeyboardInterrupt):
        jt.tune(tiny(env=probes.Drift()), out="run", quiet=True)
    assert "call jaxtune.tune as before, with out='run'" in capsys.readouterr().err
    with pytest.raises(jt.ConfigError, match="was given Drift as a Python object"):
        jt.tune("run")
    assert jt.tune("run", env=probes.Drift(), quiet=True).summary["status"] == "finished"


def test_a_live_folder_is_refused(unbroken):
    path = unbroken("sweep").path
    with claimed(path):
        second = subprocess.run(
            [sys.executable, "-m", "jaxtune.sweep", path], capture_output=True, text=True
        )
    assert second.returncode == 2
    assert "another process is running in" in second.stderr


def flip_a_bit(path):
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    path.write_bytes(content)


@pytest.mark.parametrize("harm", [Path.unlink, flip_a_bit, lambda path: path.write_bytes(b"")])
def test_a_damaged_newest_checkpoint_falls_back_to_the_one_before(half_run, harm):
    scripted_run(config="run")
    expected = jt.load(shutil.copytree("run", "copy"))
    newest = Path("run/checkpoints/2")
    # Which of Orbax's data files are still read varies from save to save.
    for data_file in newest.rglob("d/*"):
        harm(data_file)
    with pytest.warns(jt.JaxtuneWarning, match="is damaged; going back to the one before"):
        result = scripted_run(config="run")
    assert_same_tables(result, expected)
    assert newest.with_suffix(".damaged").exists()


def test_results_without_checkpoints_are_not_overwritten(unbroken):
    shutil.copytree(unbroken("sweep").path, "run", ignore=shutil.ignore_patterns("checkpoints"))
    with pytest.raises(jt.ConfigError, match="no checkpoints to resume from"):
        jt.tune("run")
    Path("run/checkpoints/0").mkdir(parents=True)
    with pytest.raises(jt.ConfigError, match="is missing or damaged"):
        jt.tune("run")
    assert jt.load("run").members.equals(unbroken("sweep").members)


@pytest.mark.parametrize(
    "victim", ["orbax.checkpoint.v1.save_async", "jaxtune.store.folder.os.fsync"]
)
def test_a_full_disk_is_a_clear_error_and_the_last_checkpoint_stays_good(
    half_run, monkeypatch, victim
):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(victim, full)
        patch.setattr(Launch, "trainer_for", lambda _, spec: ScriptedTrainer(spec, by_rate))
        failed = CliRunner().invoke(app, ["sweep", "run", "--quiet"])
    assert failed.exit_code == 1
    assert "No space left on device. The last checkpoint is unharmed" in failed.stderr
    assert_same_tables(scripted_run(config="run"), scripted_run())


def test_hyperparameters_that_are_listed_in_another_order_keep_their_columns():
    of_env = {"wage": jt.Range(1.0, 2.0), "bonus": jt.Range(10.0, 20.0)}
    keys = {"env": f"{PROBES}:Paid", "out": "run"}
    scripted_run(hparams={"env": of_env}, **keys)
    swapped = {"env": dict(reversed(of_env.items()))}
    metrics = scripted_run(hparams=swapped, total_steps=192, **keys).metrics
    assert metrics["env.wage"].max() <= 2 < metrics["env.bonus"].min()
