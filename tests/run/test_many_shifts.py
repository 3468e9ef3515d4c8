"""A run that does not fit in memory at once."""

from pathlib import Path

from jaxtune.store.checkpoints import Checkpoints
from tests.support import tune


def test_only_the_last_checkpoint_of_many_shifts_holds_the_run_state():
    result = tune(trials=12, run={"devices": 2, "max_memory": "20kB"}, out="run")
    saved = Checkpoints(Path("run"))
    has_state = ["ledger" in saved.read(number).notes for number in saved.numbers()]
    assert has_state == [False] * (result.summary["shifts"] - 1) + [True, True], (
        "and the play-off's"
    )
    assert len(has_state) > 2
    assert result.policy(trial=0).predict([0, 0])[0].shape == (2,)
