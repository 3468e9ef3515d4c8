"""A run's task, which is the code and data of what it trains, and changes to it."""

import hashlib
import inspect
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path, PurePath

from jaxtune.config.fingerprint.objects import Fingerprint
from jaxtune.config.fingerprint.settings import digest_of
from jaxtune.config.references import is_reference, resolve
from jaxtune.config.schema import EnvSpec, Experiment
from jaxtune.core.data_files import DataFiles, texts_and_objects, watch
from jaxtune.core.errors import ConfigError, under, users_code
from jaxtune.core.kept_code import is_users_file, keep_modules
from jaxtune.core.types import JsonObject
from jaxtune.learners.protocol import Learner
from jaxtune.learners.registry import as_given
from jaxtune.setup.written_hparams import OfLearner
from jaxtune.space.forms import as_written
from jaxtune.task.declarations import Written
from jaxtune.task.env_specs import laid_over, located

_PYTHON = "{}.{}".format(*sys.version_info)
# An upgrade of one of these is no change of the task, and summary.json has their versions.
_OUR_LIBRARIES = ["jaxtune", "gymnasium", "gymnax", "brax", "jaxmarl", "pettingzoo"]
_OUR_LIBRARIES += ["flax", "optax", "jax"]


class TaskDigest:
    """The task as it is now. Make it before any environment, as using one may change it."""

    def __init__(self) -> None:
        self._fingerprint = Fingerprint()
        self._installed: dict[str, str] = {}

    @classmethod
    def of_function(cls, experiment: Experiment) -> "TaskDigest":
        task = cls()
        with under("train"):
            task._add_code("train", resolve(experiment.train))
        task._add_hparams([experiment.hparams, *experiment.include], can_name_code=False)
        task._finish(experiment)
        return task

    @classmethod
    def of_learner(
        cls,
        experiment: Experiment,
        folder: Path,
        learner: type[Learner],
        own: OfLearner,
        of_env: Written,
        opponents_code: Sequence[object],
    ) -> "TaskDigest":
        task = cls()
        task._add_envs(experiment, folder)
        task._add_code("algo", as_given(learner))
        for nth, code in enumerate(opponents_code):
            task._add_code(f"eval.opponent.{nth}", code)
        defaults = {declared.name: declared.default for declared in learner.hyperparameters}
        task._add_hparams([defaults | own.hparams, *own.include], can_name_code=True)
        task._add_hparams([of_env.hparams, *of_env.include], can_name_code=False)
        task._finish(experiment)
        return task

    def _add_envs(self, experiment: Experiment, folder: Path) -> None:
        for nth, each in enumerate(experiment.on_each_task()):
            task = f"tasks.{nth}." if experiment.tasks else ""
            assert each.env is not None
            with suppress(ConfigError):  # setting the environments up will say what is wrong
                self._add_env(f"{task}env", spec := located(each.env, folder))
                if other := each.eval.env:
                    self._add_env(f"{task}eval.env", located(laid_over(spec, other), folder))

    def _finish(self, experiment: Experiment) -> None:
        self._digests = self._fingerprint.finish()
        self._digests["written"] |= self._installed
        self._files = DataFiles(self._fingerprint.texts)
        self._search, search_files = _search_digests(experiment)
        keep_modules(beside=self._fingerprint.statements.files + search_files)

    def _add_env(self, place: str, spec: EnvSpec) -> None:
        if not isinstance(spec.id, str) or is_reference(spec.id):
            self._add_code(place, resolve(spec.id))
        elif spec.id.startswith("gymnasium:"):
            self._add_registered(place, spec.id.rpartition(":")[2])
        self._add_data(f"{place}.kwargs", spec.kwargs)
        self._add_data(f"{place}.params", spec.params)
        for nth, wrapper in enumerate(spec.wrappers or ()):
            self._add_code(f"{place}.wrappers.{nth}", resolve(wrapper.id))
            self._add_data(f"{place}.wrappers.{nth}.kwargs", wrapper.kwargs)

    def _add_registered(self, place: str, name: str) -> None:
        gymnasium = sys.modules["gymnasium"]
        spec = gymnasium.spec(name)
        makers = [each.entry_point for each in (spec, *spec.additional_wrappers)]
        with users_code(f"importing {spec.entry_point}"):
            load = gymnasium.envs.registration.load_env_creator
            makers = [load(maker) if isinstance(maker, str) else maker for maker in makers]
        self._add_code(place, makers[0])
        wrapping = [each.kwargs for each in spec.additional_wrappers]
        settings = [spec.kwargs, spec.max_episode_steps, makers, wrapping]
        self._fingerprint.add(f"the registration of {name}", settings)

    def _add_code(self, place: str, thing: object) -> None:
        kind = thing if inspect.isclass(thing) or inspect.isfunction(thing) else type(thing)
        package = str(kind.__module__).partition(".")[0]
        if package in _OUR_LIBRARIES and kind is thing and "<locals>" not in kind.__qualname__:
            return
        self._fingerprint.add(place, thing)
        file = getattr(sys.modules.get(kind.__module__), "__file__", None)
        is_known = package in (*_OUR_LIBRARIES, *sys.stdlib_module_names, "__main__")
        if file and not is_known and not is_users_file(file):
            with suppress(OSError):
                digest = hashlib.sha256(Path(file).read_bytes()).hexdigest()[:16]
                self._installed[f"the module {kind.__module__}"] = digest

    def _add_data(self, place: str, arguments: object) -> None:
        """Only objects and files, as the experiment itself shows any change to plain values."""
        for key, value in texts_and_objects(arguments):
            at = ".".join([place, *key])
            if isinstance(value, str):
                self._fingerprint.texts[at] = value
            else:
                self._fingerprint.add(at, value)

    def _add_hparams(self, configs: Sequence[Mapping[str, object]], can_name_code: bool) -> None:
        for config in configs:
            for name, form in config.items():
                for _, value in texts_and_objects(as_written(form)):
                    if can_name_code and is_reference(value):
                        with suppress(ConfigError):
                            self._add_code(f"hparams.{name}", resolve(value))
                    elif isinstance(value, str | PurePath):
                        place = f"{Path(value).name} of hparams.{name}"
                        self._fingerprint.texts[place] = str(value)
                    else:
                        self._add_code(f"hparams.{name}", value)

    def add_traces(self, digests: Sequence[str]) -> None:
        """A training function's. They show values that its source hides, as in a dict it changes.

        Another version of a library traces another program, so then they are not compared.
        """
        libraries = " and ".join(f"{name} {version(name)}" for name in ("jax", "flax", "optax"))
        self._digests["loaded"][f"what train computes under {libraries}"] = " ".join(digests)

    def begin(self, stored: JsonObject | None) -> None:
        """Once the environments have been checked: hold the run to its data files from now on."""
        self._files.settle()
        before = stored["data"] if stored else {}
        if stored:  # what has appeared since the run began is the environment's own output
            now = self._files.contents
            are_changed = {at for at in before if any(self._files.changes_since({at: before[at]}))}
            kept = {at: now.get(at) if at in are_changed else before[at] for at in before}
            self._files.contents = {at: contents for at, contents in kept.items() if contents}
        watch(self._files)

    def as_data(self) -> JsonObject:
        data = self._files.contents
        return {"python": _PYTHON, **self._digests, "data": data, "search": self._search}

    def changes_since(self, stored: JsonObject) -> list[str]:
        """What differs from the task that a manifest has kept."""
        loaded = self._digests["loaded"]
        if stored["python"] != _PYTHON:  # each version compiles the same source differently
            in_files = {name.rpartition(" in ")[2] for name in stored["written"]}
            loaded = {k: x for k, x in loaded.items() if k.rpartition(" in ")[2] not in in_files}
        names = _differing(stored["written"], self._digests["written"])
        names += _differing(stored["loaded"], loaded)
        return [*dict.fromkeys(names), *self._files.changes_since(stored["data"])]

    def changes_to_the_search(self, stored: JsonObject) -> list[str]:
        """The user's own sampler and scheduler are not the task: their scores stay comparable."""
        is_comparable = stored["python"] == _PYTHON
        return _differing(stored["search"], self._search) if is_comparable else []


def _differing(before: Mapping[str, str], now: Mapping[str, str]) -> list[str]:
    """A name that only one of them has comes with a change to whatever uses it."""
    return [name for name, digest in now.items() if before.get(name, digest) != digest]


def _search_digests(experiment: Experiment) -> tuple[dict[str, str], list[Path]]:
    """Those of the user's own sampler and scheduler, and the files that hold them."""
    digests, files = {}, []
    for key in ("search", "scheduler"):
        given = getattr(getattr(experiment, key), "type", None)
        if given is None or (isinstance(given, str) and not is_reference(given)):
            continue
        with suppress(ConfigError):
            thing, fingerprint = resolve(given), Fingerprint()
            fingerprint.add(key, thing if callable(thing) else type(thing))
            found = repr(fingerprint.finish()).encode()
            digests[f"the code of {key}"] = hashlib.sha256(found).hexdigest()[:16]
            files += fingerprint.statements.files
            if not callable(thing) and not type(thing).__module__.startswith("jaxtune."):
                digests[f"the object given as {key}"] = digest_of(thing, private=True)
    return digests, files
