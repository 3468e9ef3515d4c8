"""Each environment is compiled to the same task, or stays in workers with a line that says why."""

import inspect
import re

import numpy as np
import pytest

from jaxtune.core.errors import RunError
from jaxtune.envs.compiler.compiling import Compiler
from jaxtune.envs.compiler.proof.agreement import Agreement
from jaxtune.envs.compiler.proof.original import Shown
from tests.envs.compiler import treacherous as t
from tests.envs.compiler.support import hosted, proven, refusal


class AllAtOnce(t.Walk):
    """One program for all that must come out right, each as an entry of the info."""

    def __init__(self):
        super().__init__()
        kinds = t.RareBranch, t.LargeTotal, t.Tie, t.PastInt32, t.WrappingByte, t.NegativeIndex
        self.parts = [kind() for kind in (*kinds, t.Logs, t.GlobalGenerators)]

    def begin(self):
        for part in self.parts:
            part.reset()

    def step(self, action):
        info = {type(part).__name__: part.step(action)[1] for part in self.parts}
        return *super().step(action)[:4], info


def always_left(nth, obs, mask):
    return np.int32(0)


def test_rare_branches_totals_ties_and_counters_are_as_in_python():
    twin = proven(AllAtOnce)
    assert len(twin.info) == len(AllAtOnce().parts)
    twin.confirm(always_left, {}, 0)  # which reaches the rare branch


def test_a_list_gets_room_for_a_whole_episode():
    assert proven(t.LongHistory, steps=300).info.keys() == {"x"}


@pytest.mark.parametrize(
    ("env", "says", "on_the_line"),
    [
        (t.WritesAGlobal, "writes the global variable PLAYED. Keep it in", "PLAYED += 1"),
        (t.FillsAGlobal, "changes a list that all copies share", "VISITS.append"),
        (t.WritesItsClass, "writes WritesItsClass.best", "WritesItsClass.best ="),
        (t.SharesAQueue, "changes a deque that all copies share", "self.recent.append"),
        (t.RarelyWritesAFile, "calls open", "with open"),
        (t.RarelyWritesAPath, "makes a Path", "write_text"),
        (t.Prints, "calls print. Remove it", "print("),
        (t.ReadsTheClock, "reads a clock", "time.time()"),
        (t.ReadsEntropy, "calls urandom", "os.urandom"),
        (t.KeepsItsReturns, "keeps returns from one episode to the next", "self.returns.append"),
        (t.FixedSeed, "with a fixed seed in every episode", "rng.random()"),
        (t.PastInt64, "over 62 bits", "*= 1000"),
        (t.Flaky, "raises ConnectionError (dropped) by chance", "raise ConnectionError"),
        (t.Asserts, "raises AssertionError", "assert self.t"),
    ],
)
def test_what_cannot_be_compiled_is_named_by_its_line(env, says, on_the_line, tmp_path):
    text = refusal(env)
    assert says in text
    number = int(re.match(r"treacherous\.py:(\d+) ", text)[1])
    assert on_the_line in inspect.getsource(t).splitlines()[number - 1]
    assert (t.PLAYED, t.VISITS, t.WritesItsClass.best, [*tmp_path.iterdir()]) == (0, [], 0, [])


def test_copies_and_episodes_must_be_alike_also_where_random_play_cannot_tell():
    assert "copies that differ in prize" in refusal(t.DrawsWhenMade)
    assert "first episode in another way" in Compiler(hosted(t.FirstEpisode)).twin().carry_over
    assert "keeps start from one episode" in Compiler(hosted(t.ForgetsToReset)).twin().carry_over


def test_a_copy_keeps_what_one_episode_leaves_to_the_next():
    twin = proven(t.Curriculum, steps=60)
    assert re.fullmatch(
        r"treacherous.py:\d+ keeps \w+ from one episode to the next", twin.carry_over
    )


def test_a_log_that_a_loop_writes_is_left_out():
    twin = Compiler(hosted(t.LogsInALoop)).twin()
    assert twin.carry_over is None
    assert twin.state_digest == Compiler(hosted(t.Walk)).twin().state_digest


def test_an_index_out_of_range_is_not_clamped():
    twin = Compiler(hosted(t.PastTheEnd)).twin()
    with pytest.raises(RunError, match=r"treacherous.py:\d+ raises IndexError.*compile_env=false"):
        twin.confirm(always_left, {}, 0)


def _judged(errors):
    agreement = Agreement()
    for error in errors:
        if agreement.difference(Shown(np.ones(1) + error, None), Shown(np.ones(1), None)):
            return "chaos" if agreement.is_chaos else "differs"
    return "agrees"


def test_only_an_error_that_grows_out_of_rounding_is_put_down_to_chaos():
    assert _judged([1e-6] * 100) == "agrees"
    assert _judged(1e-8 * 1.2 ** np.arange(100)) == "chaos"
    assert _judged(2e-6 * np.arange(100)) == "differs"  # as a total that loses digits does
    assert _judged([1e-7] * 50 + [0.01]) == "differs"
