"""Which edits change a task's digests, and which do not."""

import importlib
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from jaxtune.config.fingerprint.objects import Fingerprint
from jaxtune.config.fingerprint.sources import Statements
from jaxtune.core.data_files import DataFiles
from jaxtune.core.kept_code import keep_modules, keeping_code

CODE = '''
import argparse, functools, logging, os, time
import gymnasium as gym
import numpy as np
import pandas as pd
import fees
from fees import tax

STARTED, LOG = time.time(), logging.getLogger("shop")
HERE = os.getcwd()
args = argparse.Namespace(bonus=1, trials=8)
SETTINGS = {"scale": 2, "calls": 0, "title": "a"}
PRICES = np.ones(3)
KINDS = {"x", "y", "z"}
CACHE, STEPS = {}, 0

@functools.lru_cache
def square(x):
    return x * x

class Market:
    def __init__(self, rate):
        self._rate, self.day = rate, 0

    def advance(self):
        self.day += 1

class Shop(gym.Env):
    """Sells."""
    observation_space, action_space = gym.spaces.Box(0, 1, (1,)), gym.spaces.Discrete(2)
    made, limit, shared = 0, 5, {}

    def __init__(self, table, market, cash=10, goal=1):
        self.goal = goal
        self._table = table
        self.market = market
        self.start = cash
        self.cash = cash
        self.history, self._memo = [], {}
        self.grid = np.zeros(cash)
        self.born = time.time()
        Shop.made += 1

    @functools.cached_property
    def total(self):
        return self._table["price"].sum()

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cash = self.start
        if options:
            self.goal = options["goal"]
        self._table["held"] = 0
        return np.zeros(1, "f4"), {}

    def step(self, action):
        global STEPS
        import late
        STEPS += 1
        SETTINGS["calls"] += 1
        CACHE[STEPS] = self._memo[STEPS] = self.shared[STEPS] = self.np_random.random()
        self.history.append(action)
        self.grid[action] += 1
        self.market.advance()
        self.cash -= 1  # the rent
        LOG.debug("%s %s %s", STARTED, HERE, KINDS)
        pay = args.bonus + SETTINGS["scale"] * PRICES[0] + fees.FEE + tax(1) + square(2)
        return np.zeros(1, "f4"), pay + late.tip() + self.total, False, False, {}

def plot():
    return SETTINGS["title"]

table = pd.DataFrame({"name": ["X"], "price": [1.0]})
ENV = gym.wrappers.TimeLimit(Shop(table, Market(0.5)), 9)
table.describe()
'''
FEES = "FEE = 3\nRATE = 0.25\ndef tax(x):\n    return RATE * x\ndef draw():\n    return 'red'\n"
LATE = "TIP = 7\ndef tip():\n    return TIP\ndef chart():\n    return 'blue'\n"


@pytest.fixture(params=["script", "module"])
def load(request, monkeypatch, tmp_path):
    """Gives the environment, with an edit made to whichever file has that text."""

    def forget():
        for name in ("shop", "fees", "late"):
            sys.modules.pop(name, None)

    def loaded(old="", new=""):
        forget()
        folder = tmp_path / f"project{len(list(tmp_path.iterdir()))}"  # so it has also moved
        folder.mkdir()
        monkeypatch.chdir(folder)
        monkeypatch.syspath_prepend(folder)
        assert old in CODE + FEES + LATE
        for name, text in {"shop": CODE, "fees": FEES, "late": LATE}.items():
            Path(f"{name}.py").write_text(text.replace(old, new))
        if request.param == "module":
            return importlib.import_module("shop").ENV
        exec(Path("shop.py").read_text(), names := {"__name__": "__main__", "__file__": "shop.py"})
        return names["ENV"]

    yield loaded
    forget()


def digests(thing):
    fingerprint = Fingerprint()
    fingerprint.add("env", thing)
    found = fingerprint.finish()
    return {(kind, name): x for kind in found for name, x in found[kind].items()}


UNEDITED = {}


@pytest.fixture
def unedited(load, request):
    """Its digests, which are taken once as a script and once as a module."""
    kind = request.node.callspec.params["load"]
    if kind not in UNEDITED:
        UNEDITED[kind] = digests(load())
    return UNEDITED[kind]


def changed(before, after):
    return {key[1].partition(" in ")[0] for key in before if after.get(key) != before[key]}


@pytest.mark.parametrize(
    ("old", "new", "name"),
    [
        ("bonus=1", "bonus=2", "args.bonus"),
        ('"scale": 2', '"scale": 3', "SETTINGS.scale"),
        ("np.ones(3)", "np.zeros(3)", "PRICES"),
        ("x * x", "x + x", "square"),
        ("limit, shared = 0, 5", "limit, shared = 0, 6", "Shop"),
        ("cash -= 1", "cash -= 2", "Shop"),
        ("day += 1", "day += 2", "Market"),
        ("FEE = 3", "FEE = 4", "FEE"),
        ("RATE = 0.25", "RATE = 0.5", "RATE"),
        ("TIP = 7", "TIP = 8", "TIP"),
        ('["X"]', '["Y"]', "env"),
        ("[1.0]", "[2.0]", "env"),
        ("Market(0.5)", "Market(0.6)", "env"),
        ("Market(0.5)", "Market(0.5), goal=2", "env"),
        ("), 9)", "), 8)", "env"),
    ],
)
def test_an_edit_to_the_task_is_named(load, unedited, old, new, name):
    assert name in changed(unedited, digests(load(old, new)))


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("# the rent", "# the lease\n\n"),
        ('"""Sells."""', '"""Buys."""'),
        ('return SETTINGS["title"]', "return 1"),
        ("table.describe()", "table.head(); print(PRICES.sum())"),
        ("'red'", "'green'"),
        ("'blue'", "'green'"),
        ("import fees\n", "import fees, json\n"),
    ],
)
def test_another_edit_changes_nothing(load, unedited, old, new):
    assert unedited == digests(load(old, new))


@pytest.mark.parametrize("load", ["script"], indirect=True)
def test_nor_does_a_setting_that_the_task_never_reads(load):
    assert digests(load()) == digests(load("trials=8", "trials=9")) == digests(load('"a"', '"b"'))


def test_nor_does_playing(load):
    before = digests(env := load())
    env.reset(seed=1), env.step(env.action_space.sample()), env.step(1)
    assert changed(before, digests(env)) == set()


def test_a_module_that_is_edited_but_not_reloaded_is_neither_version(load):
    new, old = digests(load("FEE = 3", "FEE = 4")), digests(env := load())
    Path("fees.py").write_text(FEES.replace("FEE = 3", "FEE = 4"))
    assert changed(old, digests(env)) == changed(new, digests(env)) == {"FEE"}


@pytest.mark.parametrize("load", ["module"], indirect=True)
def test_other_processes_get_the_same_digests(load):
    ours = digests(load())
    script = (
        "import json, shop; from jaxtune.config.fingerprint.objects import Fingerprint\n"
        "f = Fingerprint(); f.add('env', shop.ENV); print(json.dumps(f.finish()))"
    )
    theirs = json.loads(subprocess.check_output([sys.executable, "-c", script]))
    assert {(kind, name): x for kind in theirs for name, x in theirs[kind].items()} == ours
    assert "Shop in shop.py" in theirs["loaded"]


def test_data_of_any_depth_and_kind_counts():
    def nested(last):
        for _ in range(2000):
            last = [last]
        return last

    days = [pd.Series(pd.date_range(f"202{x}", periods=2, tz="UTC")) for x in (0, 1)]
    arrays = [np.array([{"a": x}, "b"], object) for x in (0, 1)]
    stamps = [pd.Timestamp(2020 + x, 1, 1).date() for x in (0, 1)]
    for one, other in [(nested(0), nested(1)), days, arrays, stamps]:
        assert digests(one) == digests(one) != digests(other)


def test_named_files_count_but_not_what_the_environment_writes():
    Path("data").mkdir()
    for name in ("data/a.csv", "notes.txt", "old.txt"):
        Path(name).write_text("1")
    named = {
        "env.folder": "data",
        "env.notes": "notes.txt",
        "env.log_file": "old.txt",
        "env.x": "y",
    }
    files = DataFiles(named | {"env.pattern": "data/a*"})
    Path("notes.txt").write_text("as it is checked")
    files.settle()
    for name in ("notes.txt", "old.txt", "y"):
        Path(name).write_text("as it trains")
    Path("data/a.csv").touch()
    files.check()
    Path("data/b.csv").write_text("1")
    with pytest.raises(RuntimeError, match=r"data/b.csv \(named in env.folder\) has changed"):
        files.check()
    Path("data/a.csv").write_text("2")
    assert (
        len(list(DataFiles(named | {"env.pattern": "data/a*"}).changes_since(files.contents))) == 3
    )


def test_kept_code_is_imported_though_its_file_is_edited_or_gone(monkeypatch, tmp_path):
    monkeypatch.syspath_prepend(tmp_path)
    for name in ("edited", "gone"):
        Path(f"{name}.py").write_text("X = 1")
    with keeping_code():
        keep_modules(beside=[tmp_path / "env.py"])
        Path("edited.py").write_text("X = (")
        Path("gone.py").unlink()
        assert [importlib.import_module(name).X for name in ("edited", "gone")] == [1, 1]
    del sys.modules["edited"], sys.modules["gone"]


def test_a_call_of_init_is_not_taken_for_a_module_of_a_package(tmp_path, monkeypatch):
    (tmp_path / "depot").mkdir()
    (tmp_path / "depot/__init__.py").write_text("")
    (tmp_path / "env.py").write_text(
        "class Env:\n  def __init__(self):\n    import depot\n    super().__init__()\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    statements = Statements()
    statements.add(tmp_path / "env.py", "Env")
    assert [*statements.texts] == ["Env in env.py"]
