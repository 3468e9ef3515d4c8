"""``jaxtune convert``: an entry of rl-zoo's hyperparameter files as an experiment."""

import ast
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from jaxtune.config.schema import parse_experiment
from jaxtune.config.source import Source
from jaxtune.core.errors import ConfigError, suggest, under, warn
from jaxtune.core.hyperparameters import LINEAR_SCHEDULES, by_name
from jaxtune.core.parsing import shown, to_bool, to_int, to_option
from jaxtune.core.types import JsonObject
from jaxtune.interop.zoo_names import ACTIVATIONS, ALGOS, COMPILED_TWINS, NETWORKS, POLICY_KWARGS
from jaxtune.learners.registry import LEARNERS

# The modules that register environments, by a part of their ids.
_MODULES = {
    "NoFrameskip": "ale_py",
    "ALE/": "ale_py",
    "Bullet": "pybullet_envs_gymnasium",
    "MiniGrid-": "minigrid",
    "NoVel-": "rl_zoo3.import_envs",
}
_ATARI_WRAPPER, _AN_ATARI_GAME = "AtariWrapper", "BreakoutNoFrameskip-v4"
# Settings that jaxtune lacks, with the value that it behaves as.
_AS_IT_IS = {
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


def _literal(text: object) -> Any:
    """The value of one of rl-zoo's strings of Python, which is parsed and never run."""

    def value_of(node: ast.expr) -> object:
        match node:
            case ast.Call(ast.Name("dict"), [], keywords) if all(x.arg for x in keywords):
                return {each.arg: value_of(each.value) for each in keywords}
            case ast.Dict(keys, values) if all(isinstance(key, ast.Constant) for key in keys):
                return {ast.literal_eval(k): value_of(x) for k, x in zip(keys, values, strict=True)}  # type: ignore[arg-type]
            case ast.List(items) | ast.Tuple(items):
                return [*map(value_of, items)]
            case ast.Constant() | ast.UnaryOp(ast.USub(), ast.Constant(int() | float())):
                return ast.literal_eval(node)
        return ast.unparse(node)  # a name such as nn.ReLU, or code, stays text

    if not isinstance(text, str):
        return text
    try:
        return value_of(ast.parse(text.strip(), mode="eval").body)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        raise ConfigError(f"{shown(text)} is not valid Python. Check its brackets.") from None


def _table(written: object) -> JsonObject:
    if not isinstance(found := _literal(written), Mapping):
        raise ConfigError(f"expected dict(name=value, ...), got {shown(written)}.")
    return dict(found)


def _wrapper(written: object) -> JsonObject:
    is_pair = isinstance(written, Mapping) and len(written) == 1
    ((name, kwargs),) = written.items() if is_pair else [(written, {})]  # type: ignore[attr-defined]
    if not isinstance(name, str) or "." not in name:
        raise ConfigError(f"expected module.Class, with any arguments under it, got {shown(name)}.")
    return {"id": ":".join(name.rsplit(".", 1)), **({"kwargs": kwargs} if kwargs else {})}


class Conversion:
    """The entry for `env` in rl-zoo's file at `path`, whose name is the `algo` unless given.

    Attributes:
        experiment: as its file would hold it.
        notes: what a reader of that should know.
        lost: what has no equivalent, and is left out.
    """

    def __init__(self, path: Path, env: str, algo: str | None) -> None:
        self.notes: list[str] = []
        self.lost: list[str] = []
        self._hparams: JsonObject = {}
        source = Source(path)
        if algo is None and path.stem.lower() not in ALGOS:
            problem = f"jaxtune has {', '.join(ALGOS)}, and the file's name is none of them."
            raise ConfigError(f"{problem} If it is for one of those, say which.", ("--algo",))
        with under("--algo"):
            self._algo = ALGOS[kind := to_option(algo or path.stem, [*ALGOS])]
        if kind == "ppo_lstm":  # RecurrentPPO's own defaults
            self._hparams |= {"n_steps": 128, "batch_size": 128}
            self.notes.append(
                "Here gradients flow back through lstm_chunk_length steps, 16 by default."
            )
        self._declared = by_name(LEARNERS[self._algo].hyperparameters)
        name, env = self._entry_for(source.data, env.strip())
        with source.locating_errors(), under(name):
            if not isinstance(source.data[name], Mapping) or "n_timesteps" not in source.data[name]:
                raise ConfigError("expected an entry with n_timesteps and hyperparameters.")
            self.experiment = self._converted(dict(source.data[name]), env)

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
        import gymnasium

        if "default" in entries and env in gymnasium.registry:
            self.notes.append(f"The file has no entry for {env}, so this is its default one.")
            warn(self.notes[-1])
            return "default", env
        known = [str(name) for name in entries if name != "default"]
        raise ConfigError(f"the file has no entry {shown(env)}. {suggest(env, known)}", ("--env",))

    def _converted(self, entry: JsonObject, env: str) -> JsonObject:
        with under("n_timesteps"):
            steps = to_int(entry.pop("n_timesteps"))
        spec, scoring = self._environments(entry, env)
        for key, value in entry.items():
            with under(key):
                self._take(key, value)
        if entry.get("policy") == "CnnPolicy" and self._algo != "sac":  # it has no further layers
            self._hparams.setdefault("net_arch", [])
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
            wrappers = [*map(_wrapper, listed if isinstance(listed, list) else [listed])]
        with under("env_kwargs"):
            kwargs = _table(entry.pop("env_kwargs", None) or {})
        if env in COMPILED_TWINS and not wrappers and not kwargs:
            self.notes.append(f"This is gymnax's compiled {env}. Gymnasium's is gymnasium:{env}.")
            return env, {}
        module, scoring = _module_for(env), JsonObject()
        if module in ("ale_py", "minigrid"):  # as rl-zoo scores these
            scoring["deterministic"] = False
        if any(each["id"].endswith(_ATARI_WRAPPER) for each in wrappers):
            self.notes.append("Scores are of whole games, with rewards that are not clipped.")
            scoring["env"] = {"wrappers": [*map(_for_whole_games, wrappers)]}
        spec = {"id": ":".join(filter(None, ["gymnasium", module, env]))}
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
            self._hparams[name] = self._declared[name].parse(value)
        elif name not in _AS_IT_IS or value != _AS_IT_IS[name]:
            self._lose(name, value, origin)

    def _lose(self, name: str, value: object, origin: str = "") -> None:
        self.lost.append(f"{origin}{name}: {shown(value)}")

    def _take_policy(self, policy: object) -> None:
        if policy not in list(NETWORKS):
            self._lose("policy", policy)
        elif policy != "MlpPolicy":
            self._set("network", NETWORKS[str(policy)])
        if policy == "MultiInputPolicy":
            self.notes.append("If the observations hold no image, set network: mlp.")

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
            activation = ACTIVATIONS.get("nn." + str(value).rpartition(".")[2])
            if name == "activation_fn" and activation:
                self._set(name, activation)
            elif name == "share_features_extractor" and self._algo == "sac":
                if value:
                    self._lose(name, value, "policy_kwargs.")
            elif name != "activation_fn" and (name in POLICY_KWARGS or name in _AS_IT_IS):
                with under(name):
                    self._set(
                        name, _towers(value) if name == "net_arch" else value, "policy_kwargs."
                    )
            else:
                self._lose(name, value, "policy_kwargs.")

    def _drop_idle_settings(self) -> None:
        """Stable-Baselines3 accepts settings that have no effect, and jaxtune refuses them."""
        for name in list(self._hparams):
            other, needed = self._declared[name].only_with or (name, self._hparams[name])
            if self._hparams.get(other, self._declared[other].default) != needed:
                self.notes.append(f"{name} is left out: it has no effect unless {other} is set.")
                del self._hparams[name]


def _towers(arch: object) -> object:
    """Stable-Baselines3 also takes its dict inside a list, and with a tower left out."""
    if isinstance(arch, list) and len(arch) == 1 and isinstance(arch[0], dict):
        arch = arch[0]
    return {"pi": [], "vf": []} | arch if isinstance(arch, dict) and "qf" not in arch else arch


def _module_for(env: str) -> str | None:
    return next((module for sign, module in _MODULES.items() if sign in env), None)


def _for_whole_games(wrapper: JsonObject) -> JsonObject:
    if not wrapper["id"].endswith(_ATARI_WRAPPER):
        return wrapper
    changes = {"terminal_on_life_loss": False, "clip_reward": False}
    return wrapper | {"kwargs": wrapper.get("kwargs", {}) | changes}
