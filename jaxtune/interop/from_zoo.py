"""``jaxtune convert``: an entry of rl-zoo's hyperparameter files as an experiment."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from jaxtune.config.schema import parse_experiment
from jaxtune.core.errors import ConfigError, Key, suggest, under, warn
from jaxtune.core.hyperparameters import LINEAR_SCHEDULES, by_name, idle_in
from jaxtune.core.parsing import shown, to_bool, to_int, to_option
from jaxtune.core.types import JsonObject
from jaxtune.interop import zoo_conventions as zoo
from jaxtune.interop.python_values import Code, refuse_code_in, value_of
from jaxtune.interop.zoo_files import ZooFile
from jaxtune.interop.zoo_scores import scoring_wrappers, without_monitors
from jaxtune.learners.registry import LEARNERS

# The modules that register environments, by a part of their ids.
_MODULES = {
    "NoFrameskip": "ale_py",
    "ALE/": "ale_py",
    "Bullet": "pybullet_envs_gymnasium",
    "MiniGrid-": "minigrid",
    "parking-v0": "highway_env",
    "donkey-": "gym_donkeycar",
    "NoVel-": "rl_zoo3.import_envs",
}
_AN_ATARI_GAME = "BreakoutNoFrameskip-v4"
# Settings that jaxtune lacks, with the value that it behaves as.
_FIXED_HERE = {
    "full_std": True,
    "use_expln": False,
    "squash_output": False,
    "normalize_images": True,
    "share_features_extractor": True,
    "enable_critic_lstm": True,
    "shared_lstm": False,
    "n_lstm_layers": 1,
    "optimize_memory_usage": False,
    "use_sde_at_warmup": False,
    "n_critics": 2,
    "clip_obs": 10,
    "clip_reward": 10,
}


def _table(written: object) -> JsonObject:
    if not isinstance(found := value_of(written), Mapping):
        refuse_code_in(written if isinstance(written, Code) else None)
        raise ConfigError(f"expected dict(name=value, ...), got {shown(written)}.")
    return dict(found)


def _wrapper(written: object) -> JsonObject:
    is_pair = isinstance(written, Mapping) and len(written) == 1
    ((name, kwargs),) = written.items() if is_pair else [(written, {})]  # type: ignore[attr-defined]
    if not isinstance(name, str) or "." not in name:
        raise ConfigError(f"expected module.Class, with any arguments under it, got {shown(name)}.")
    return {"id": ":".join(name.rsplit(".", 1)), **({"kwargs": kwargs} if kwargs else {})}


class Conversion:
    """The entry for `env` in rl-zoo's config at `path`. Its name, or its folder, gives the `algo`.

    Attributes:
        experiment: as its file would hold it.
        notes: what a reader of that should know.
        lost: what has no equivalent, and is left out.
    """

    def __init__(self, path: Path, env: str | None, algo: str | None) -> None:
        self.notes: list[str] = []
        self.lost: list[str] = []
        self._hparams: JsonObject = {}
        source = ZooFile(path)
        self._arguments = source.arguments
        with under("--algo"):
            self._algo = zoo.ALGOS[kind := to_option(algo or _algo_of(source), [*zoo.ALGOS])]
        if kind == "ppo_lstm":  # RecurrentPPO's own defaults
            self._hparams |= {"n_steps": 128, "batch_size": 128}
            self.notes.append(
                "Here gradients flow back through lstm_chunk_length steps, 16 by default."
            )
        self._declared = by_name(LEARNERS[self._algo].hyperparameters)
        named = (env or _env_of(source)).strip().removeprefix("gymnasium:")
        self._module, _, env = named.rpartition(":")
        key, entry = Key(), source.saved and self._as_trained(source.saved)
        if not entry:
            name, env = self._entry_for(source.entries, env)
            key, entry = (name,), source.entries[name]
        with source.locating_errors(), under(*key):
            if not isinstance(entry, Mapping) or "n_timesteps" not in entry:
                refuse_code_in(entry if isinstance(entry, Code) else None)
                raise ConfigError("expected an entry with n_timesteps and hyperparameters.")
            self.experiment = self._converted(dict(entry), env)

    def _as_trained(self, saved: JsonObject) -> JsonObject:
        """A saved config lacks what was given on the command line."""
        given, entry = self._arguments, dict(saved)
        if isinstance(steps := given.get("n_timesteps"), int) and steps > 0:
            entry["n_timesteps"] = steps
        if given.get("env_kwargs"):
            entry["env_kwargs"] = given["env_kwargs"]
        if given.get("trained_agent"):
            self._lose("--trained-agent", given["trained_agent"])
        if isinstance(packages := given.get("gym_packages"), list) and len(packages) == 1:
            self._module = self._module or str(packages[0])
        return entry

    def _entry_for(self, entries: JsonObject, env: str) -> tuple[str, str]:
        """The entry's name, and the environment's id."""
        if env == "atari" and env in entries:
            self.notes.append("The entry serves every Atari game. Change the id for another.")
            return env, _AN_ATARI_GAME
        for name in entries:
            if str(name).lower() == env.lower() and name != "default":
                return name, str(name)
        if "atari" in entries and _module_for(env) == "ale_py":
            return "atari", env
        if "default" in entries and (self._module or _module_for(env) or _is_registered(env)):
            self.notes.append(f"The file has no entry for {env}, so this is its default one.")
            warn(self.notes[-1])
            return "default", env
        known = [str(name) for name in entries if name != "default"]
        raise ConfigError(f"the file has no entry {shown(env)}. {suggest(env, known)}", ("--env",))

    def _converted(self, entry: JsonObject, env: str) -> JsonObject:
        with under("n_timesteps"):
            refuse_code_in(entry["n_timesteps"])
            steps = to_int(entry.pop("n_timesteps"))
        spec, scoring = self._environments(entry, env)
        for key, value in entry.items():
            with under(key):
                self._take(key, value)
        if entry.get("policy") == "CnnPolicy" and self._algo != "sac":  # it has no further layers
            self._hparams.setdefault("net_arch", [])
        if self._algo == "sac":
            self._recount_target_updates()
        self._drop_idle_settings()
        experiment = {"env": spec, "algo": self._algo, "total_steps": steps}
        experiment |= {"hparams": self._hparams} if self._hparams else {}
        experiment |= {"eval": scoring} if scoring else {}
        parse_experiment(experiment)
        return experiment

    def _environments(self, entry: JsonObject, env: str) -> tuple[object, JsonObject]:
        """The experiment's `env` and `eval`."""
        with under("env_wrapper"):
            listed = entry.pop("env_wrapper", None) or []
            refuse_code_in(listed)
            written = [*map(_wrapper, listed if isinstance(listed, list) else [listed])]
        with under("env_kwargs"):
            kwargs = _table(entry.pop("env_kwargs", None) or {})
            of_scoring = _table(self._arguments.get("eval_env_kwargs") or kwargs)
            refuse_code_in([kwargs, of_scoring])
        wrappers = without_monitors(written)
        if env in zoo.COMPILED_TWINS and not (wrappers or kwargs or of_scoring or self._module):
            self.notes.append(f"This is gymnax's compiled {env}. Gymnasium's is gymnasium:{env}.")
            return env, {}
        module, scoring = self._module or _module_for(env), JsonObject()
        if not module and not _is_registered(env):
            self.notes.append(
                f"Gymnasium has no {env} of its own. Name the module that registers it, as "
                f"gymnasium:<module>:{env} here, or as --env <module>:{env} when converting."
            )
        if _module_for(env) in ("ale_py", "minigrid"):  # as rl-zoo scores these
            scoring["deterministic"] = False
        spec = {"id": ":".join(filter(None, ["gymnasium", module, env]))}
        scored_with = scoring_wrappers(written)
        if of_scoring != kwargs:
            scoring["env"] = spec | {"kwargs": of_scoring, "wrappers": scored_with}
        elif scored_with != wrappers:
            scoring["env"] = {"wrappers": scored_with}
        if scored_with != wrappers:
            self.notes.append(
                "As in rl-zoo, scores are whole episodes of the reward from inside the wrappers. "
                "That is what eval.env is for."
            )
        spec |= {name: x for name, x in [("kwargs", kwargs), ("wrappers", wrappers)] if x}  # type: ignore[misc]
        return spec if len(spec) > 1 else spec["id"], scoring

    def _take(self, key: str, value: Any) -> None:
        if key == "policy":
            self._take_policy(value)
        elif key == "normalize":
            self._take_normalisers(value)
        elif key == "policy_kwargs":
            self._take_policy_kwargs(_table(value))
        elif key == "train_freq" and isinstance(value, list):
            if value[1:] == ["step"]:
                self._set(key, value[0])
            else:
                self._lose(key, value)
        elif key in LINEAR_SCHEDULES and key in self._declared and str(value).startswith("lin_"):
            self._set(key, value.removeprefix("lin_"))
            self._set(LINEAR_SCHEDULES[key], "linear")
        else:
            self._set(key, value)

    def _set(self, name: str, value: object, origin: str = "") -> None:
        """Give a hyperparameter its value, or note that there is no such one."""
        if name in self._declared and not str(value).startswith("lin_"):
            refuse_code_in(value)
            self._hparams[name] = self._declared[name].parse(value)
        elif name not in _FIXED_HERE or value != _FIXED_HERE[name]:
            self._lose(name, value, origin)

    def _lose(self, name: str, value: object, origin: str = "") -> None:
        self.lost.append(f"{origin}{name}: {shown(value)}")

    def _take_policy(self, policy: object) -> None:
        if policy not in list(zoo.NETWORKS):
            self._lose("policy", policy)
        elif policy != "MlpPolicy":
            self._set("network", zoo.NETWORKS[str(policy)])

    def _take_normalisers(self, written: object) -> None:
        is_table = isinstance(written, Mapping) or str(written).strip().startswith(("{", "dict"))
        if is_table or to_bool(written):
            settings = {"norm_obs": True, "norm_reward": True} | (
                _table(written) if is_table else {}
            )
            for name, value in settings.items():
                keep = self._lose if name == "gamma" else self._set  # ours is the learner's
                keep(name, value, "normalize.")

    def _take_policy_kwargs(self, kwargs: JsonObject) -> None:
        is_tf_like = str(kwargs.get("optimizer_class")).endswith("RMSpropTFLike")
        if is_tf_like and "rms_prop_tf_like" in self._declared:
            del kwargs["optimizer_class"]
            self._set("rms_prop_tf_like", True)
            settings = {"eps": 1e-8} | _table(kwargs.pop("optimizer_kwargs", {}))
            self._set("rms_prop_eps", settings.pop("eps"))
            kwargs |= {"optimizer_kwargs": settings} if settings else {}
        for name, value in kwargs.items():
            activation = zoo.ACTIVATIONS.get("nn." + str(value).rpartition(".")[2])
            if name == "net_arch" and value is None:  # the default
                continue
            if name == "activation_fn" and activation:
                self._set(name, activation)
            elif name == "share_features_extractor" and self._algo == "sac":
                if value:
                    self._lose(name, value, "policy_kwargs.")
            elif name != "activation_fn" and (name in zoo.POLICY_KWARGS or name in _FIXED_HERE):
                with under(name):
                    value = self._towers(value) if name == "net_arch" else value
                    self._set(name, value, "policy_kwargs.")
            else:
                self._lose(name, value, "policy_kwargs.")

    def _drop_idle_settings(self) -> None:
        """Stable-Baselines3 accepts settings that have no effect, and jaxtune refuses them."""
        for name in idle_in(self._hparams, self._declared):
            self.notes.append(f"{name} is left out: it has no effect beside the other settings.")
            del self._hparams[name]

    def _towers(self, arch: object) -> object:
        """Stable-Baselines3 also takes its dict inside a list, and with a tower left out."""
        if isinstance(arch, list) and arch and isinstance(arch[0], dict):
            arch = arch[0]
        if isinstance(arch, list) and arch and isinstance(arch[-1], dict):
            *shared, own = arch
            apart = ", ".join(f"{name}={[*shared, *own.get(name, [])]}" for name in ("pi", "vf"))
            raise ConfigError(
                "jaxtune has no layers that are shared by the actor and the critic, and nor has "
                f"Stable-Baselines3 since 1.8. To give each its own, write dict({apart})."
            )
        if not isinstance(arch, dict):
            return arch
        names = ("pi", "qf") if self._algo == "sac" else ("pi", "vf")
        for name in [name for name in arch if name not in names]:
            self.notes.append(f"net_arch's {name} is left out, as Stable-Baselines3 ignores it.")
        return {name: arch.get(name, []) for name in names}

    def _recount_target_updates(self) -> None:
        values = {name: each.default for name, each in self._declared.items()} | self._hparams
        with under(zoo.INTERVAL):
            changes = zoo.interval_from_zoo(values)
        if changes:
            now = " and ".join(f"{name} is {value}" for name, value in changes.items())
            self.notes.append(
                f"Stable-Baselines3 counts {zoo.INTERVAL} within each update. For the target to "
                f"follow as fast as it does there, {now}."
            )
        self._hparams |= changes


def _algo_of(source: ZooFile) -> str:
    """An agent's config is in ALGO/ENV_1/ENV."""
    folders = source.path.resolve().parts[-4:-3] if source.saved else ()
    known = (name for name in (source.path.stem, *folders) if name.lower() in zoo.ALGOS)
    if found := source.arguments.get("algo") or next(known, None):
        return str(found)
    problem = f"jaxtune has {', '.join(zoo.ALGOS)}, and the file's name is none of them."
    raise ConfigError(f"{problem} If it is for one of those, say which.")


def _env_of(source: ZooFile) -> str:
    if found := source.arguments.get("env"):
        return str(found)
    if len(source.entries) != 1:
        problem = (
            "name the entry." if source.entries else "the file names no environment. Give one."
        )
        raise ConfigError(problem, ("--env",))
    return str(*source.entries)


def _is_registered(env: str) -> bool:
    import gymnasium

    return env in gymnasium.registry


def _module_for(env: str) -> str | None:
    return next((module for sign, module in _MODULES.items() if sign in env), None)
