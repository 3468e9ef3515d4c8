"""A winning config as an entry that rl-zoo trains."""

import math
from pathlib import Path

from jaxtune.config.references import file_of, is_in_memory
from jaxtune.config.schema import EnvSpec
from jaxtune.core.errors import ConfigError
from jaxtune.core.hyperparameters import LINEAR_SCHEDULES, by_name, idle_in
from jaxtune.core.parsing import shown
from jaxtune.core.sections import parse_section
from jaxtune.core.types import JsonObject
from jaxtune.envs.packing import has_pixels
from jaxtune.envs.spaces import Spaces
from jaxtune.interop import zoo_conventions as zoo
from jaxtune.interop.zoo_scores import MONITOR, with_monitor
from jaxtune.learners.registry import LEARNERS
from jaxtune.space.env_hparams import PREFIX, flattened
from jaxtune.space.forms import as_written
from jaxtune.task.env_specs import argument_changes, located

_ONLY_HERE = ["layer_norm", "image_layout", "lstm_chunk_length", "double_q"]
_ONLY_HERE += ["optimizer", "weight_decay", "critic"]


class Entry:
    """From an `experiment` as a manifest holds it, and its winner's `hparams`.

    Attributes:
        algo, env: the names to give rl-zoo.
        settings: what its file has under the environment's name.
        options: those that its command needs besides.
        notes: what a reader of the entry should know.
        lost: what rl-zoo cannot express.
    """

    def __init__(self, experiment: JsonObject, hparams: JsonObject, spaces: Spaces) -> None:
        if experiment["algo"] not in zoo.ALGOS.values():
            raise ConfigError("rl-zoo has no learner like this one. Export the policy as .onnx.")
        if experiment["train_teams"]:
            raise ConfigError("rl-zoo trains a single agent. Export each policy as .onnx.")
        self.algo: str = experiment["algo"]
        self.lost: list[str] = []
        self.notes: list[str] = []
        self.options: list[str] = []
        self.settings: JsonObject = {"n_timesteps": experiment["total_steps"]}
        self._declared = by_name(LEARNERS[self.algo].hyperparameters)
        flat = flattened(hparams, whole=experiment["hparams"])
        values = {name: self._one_value(name, as_written(x)) for name, x in flat.items()}
        of_env = {x.removeprefix(PREFIX): values.pop(x) for x in flat if x.startswith(PREFIX)}
        self._take_env(experiment, of_env)
        self._take_hparams({n: d.default for n, d in self._declared.items()} | values, spaces)
        if spaces.masked:
            self.lost.append("the action masks, as rl-zoo has no MaskablePPO")
        if experiment["init_from"]:
            self.lost.append("init_from: it starts from new weights")

    def _one_value(self, name: str, form: object) -> object:
        if not isinstance(form, dict) or "schedule" not in form:
            return form
        *earlier, last = form["schedule"].values()
        if any(value != last for value in earlier):
            self.lost.append(f"the schedule of {name}: this is its last value")
        return last

    def _take_env(self, experiment: JsonObject, searched: JsonObject) -> None:
        env = experiment["env"]
        is_gymnasiums = env["id"].startswith("gymnasium:")
        module, _, name = env["id"].removeprefix("gymnasium:").rpartition(":")
        self.env: str = name.partition("#")[0]
        self.options += ["--gym-packages", module] if is_gymnasiums and module else []
        if not is_gymnasiums and self.env not in zoo.COMPILED_TWINS:
            self.lost.append(f"this run's own {self.env}: rl-zoo takes Gymnasium's of that id")
        kwargs, wrappers = _as_trained(env, searched)
        for name, value in (kwargs | env["params"]).items():
            if is_gymnasiums and _is_data(value):
                self.settings.setdefault("env_kwargs", {})[name] = value
            else:
                self.lost.append(f"the environment's {name}: {shown(value)}")
        for wrapper in self._scored_alike(experiment, wrappers):
            if file_of(wrapper["id"]) or not _is_data(wrapper):
                self.lost.append(f"the wrapper {wrapper['id']}, which rl-zoo cannot import")
                continue
            name = wrapper["id"].replace(":", ".")
            listed = {name: wrapper["kwargs"]} if wrapper.get("kwargs") else name
            self.settings.setdefault("env_wrapper", []).append(listed)

    def _scored_alike(self, experiment: JsonObject, wrappers: list[JsonObject]) -> list[JsonObject]:
        """Have rl-zoo report what the run scored. Returns the wrappers that do so."""
        scoring = experiment["eval"]
        env = scoring["env"] or experiment["env"]
        if scoring["metric"] != "return":
            self.lost.append(f"the score {scoring['metric']}: rl-zoo reports the return")
        if scoring["constraints"]:
            self.lost.append("eval.constraints: rl-zoo does not check them")
        is_same = (env["id"], env["params"]) == tuple(map(experiment["env"].get, ("id", "params")))
        monitored = with_monitor(wrappers, env.get("wrappers", [])) if is_same else None
        if monitored is None:
            self.lost.append(
                "the environment that scored this run: rl-zoo reports the reward from inside the "
                "wrappers of the one that it trains on"
            )
        elif MONITOR in monitored:
            self.notes.append("With Monitor there, rl-zoo reports the reward that this run scored.")
        # rl-zoo evaluates without the entry's env_kwargs. It runs this text, so it is literals.
        if is_same and env["id"].startswith("gymnasium:"):
            given = [f"{name}:{_literal(x)}" for name, x in env["kwargs"].items() if _is_data(x)]
            self.options += ["--eval-env-kwargs", *given] if given else []
        return wrappers if monitored is None else monitored

    def _take_hparams(self, values: JsonObject, spaces: Spaces) -> None:
        idle = idle_in(values, self._declared)
        idle += [x for x, d in self._declared.items() if d.continuous_only and spaces.options]
        values = {name: value for name, value in values.items() if name not in idle}
        if self.algo == "sac" and (changes := zoo.interval_for_zoo(values)):
            self.lost.append(
                f"{zoo.INTERVAL}: {values[zoo.INTERVAL]}, which Stable-Baselines3 would count "
                "within each update. With this tau, the target follows as fast"
            )
            values |= changes
        self.settings["policy"] = self._policy(values.pop("network"), spaces)
        normalisers = {name: values.pop(name) for name in ("norm_obs", "norm_reward")}
        if any(normalisers.values()):
            self.settings["normalize"] = all(normalisers.values()) or repr(normalisers)
        for name, schedule in LINEAR_SCHEDULES.items():
            if (kind := values.pop(schedule, "constant")) == "linear":
                values[name] = f"lin_{values[name]}"
            elif kind != "constant":
                self.lost.append(f"{schedule}: {kind}")
        for name in _ONLY_HERE:
            if name in values and values.pop(name) != self._declared[name].default:
                self.lost.append(name)
        if values.get("batch_size", 0) is None:
            values["batch_size"] = values["n_envs"] * values["n_steps"]
        if values.get("max_grad_norm", 0) is None:
            values["max_grad_norm"] = math.inf
        if values["frame_stack"] == 1:
            del values["frame_stack"]
        if self.algo != "ppo_lstm":
            values.pop("lstm_hidden_size", None)
        kwargs = _policy_kwargs(values)
        self.settings |= {name: value for name, value in values.items() if value is not None}
        self.settings["policy_kwargs"] = kwargs

    def _policy(self, network: object, spaces: Spaces) -> str:
        is_dict = isinstance(spaces.observation, dict)
        if network not in ("mlp", "lstm", "nature_cnn"):
            self.lost.append(f"network: {shown(network)}. This entry has net_arch's layers alone")
        elif is_dict and network != "nature_cnn" and has_pixels(spaces.observed):
            self.lost.append("images laid flat: MultiInputPolicy gives each a Nature CNN")
        kind = "MultiInput" if is_dict else "Cnn" if network == "nature_cnn" else "Mlp"
        if network != "lstm":
            return f"{kind}Policy"
        if self.algo != "ppo":
            self.lost.append("the LSTM, which rl-zoo has only for PPO")
            return f"{kind}Policy"
        self.algo = "ppo_lstm"
        return f"{kind}LstmPolicy"


def _as_trained(env: JsonObject, searched: JsonObject) -> tuple[JsonObject, list[JsonObject]]:
    """The environment's arguments and wrappers, with the winner's values of ``hparams.env``."""
    wrappers = env.get("wrappers", [])
    of_env, of_wrappers = searched, [JsonObject() for _ in wrappers]
    # Only the environment and its wrappers tell whose argument a name is, and what else it holds.
    is_plain = not wrappers and not any("." in x or isinstance(searched[x], dict) for x in searched)
    if searched and not is_plain and env["id"].startswith("gymnasium:") and _is_data(env):
        spec = located(parse_section(EnvSpec, env), Path.cwd())
        of_env, of_wrappers = argument_changes(spec, searched)
    return env["kwargs"] | as_written(of_env), [
        wrapper | {"kwargs": wrapper["kwargs"] | as_written(changes)}
        for wrapper, changes in zip(wrappers, of_wrappers, strict=True)
    ]


def _is_data(value: object) -> bool:
    """Whether a file can hold it."""
    if isinstance(value, dict | list):
        return all(map(_is_data, value.values() if isinstance(value, dict) else value))
    return isinstance(value, str | int | float | None) and not is_in_memory(value)


def _literal(value: object) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key!r}: {_literal(x)}" for key, x in value.items()) + "}"
    if isinstance(value, list):
        return f"[{', '.join(map(_literal, value))}]"
    is_a_word = isinstance(value, float) and not math.isfinite(value)
    return f"float('{value}')" if is_a_word else repr(value)


def _policy_kwargs(values: JsonObject) -> str:
    """Take those that belong there out of `values`. rl-zoo runs this text, which has no user's."""
    classes = {repr(ours): theirs for theirs, ours in zoo.ACTIVATIONS.items()}
    code = {name: repr(values.pop(name)) for name in zoo.POLICY_KWARGS if name in values}
    code["activation_fn"] = classes[code["activation_fn"]]
    if values.pop("rms_prop_tf_like", False):
        code["optimizer_class"] = "RMSpropTFLike"
        code["optimizer_kwargs"] = repr({"eps": values.pop("rms_prop_eps")})
    return f"dict({', '.join(f'{name}={text}' for name, text in code.items())})"
