"""Writing a policy or a winning config for other tools."""

import importlib.util
import shlex
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from jaxtune.config.schema import parse_experiment
from jaxtune.config.writing import as_data
from jaxtune.core.errors import ConfigError, warn
from jaxtune.core.user_files import write_for_the_user
from jaxtune.envs.spaces import Spaces
from jaxtune.interop.to_zoo import Entry
from jaxtune.interop.zoo_files import ZooFile, entry_text
from jaxtune.report.terminal import why_no_winner
from jaxtune.results.policy import Trained
from jaxtune.store import folder
from jaxtune.store.agents import AgentId, check_has_agents, place_of
from jaxtune.store.run_data import RunData
from jaxtune.store.saved_member import read_member
from jaxtune.store.task_tables import task_number
from jaxtune.task.env_specs import scored_on


def export(
    result: RunData,
    path: Path,
    policy: Callable[[], Trained],
    is_picked: bool,
    task: int | str | None,
) -> None:
    """By the file's suffix. `is_picked` says that a member or an agent was asked for."""
    check_has_agents(result)
    suffix = path.suffix.lower()
    if suffix not in (".onnx", ".yml", ".yaml"):
        raise ConfigError(
            f"name a file that ends in .onnx for the policy, or .yml for rl-zoo, not {path}."
        )
    if path.resolve() in [result.path.resolve() / name for name in (folder.CONFIG, folder.BEST)]:
        raise ConfigError(f"{path} is the run's own. Name another file.")
    if suffix != ".onnx" and is_picked:
        raise ConfigError(
            "a .yml holds the winning config. Only .onnx takes a trial, seed or agent."
        )
    content = _as_onnx(policy) if suffix == ".onnx" else _as_entry(result, path, task).encode()
    write_for_the_user(path, content)


def _as_onnx(policy: Callable[[], Trained]) -> bytes:
    for package in ("onnx", "onnxruntime"):
        if not importlib.util.find_spec(package):
            problem = f"{package} is not installed. In jaxtune's clone, run:"
            raise ConfigError(f'{problem} pip install ".[onnx]"')
    from jaxtune.interop.onnx_policy import as_onnx

    trained = policy()
    return as_onnx(trained.learner, trained.agent, trained.hp, trained.spaces)


def _refuse_to_replace_others(path: Path, env: str) -> None:
    """rl-zoo's own file, or an experiment, is easily named by mistake."""
    if not path.is_file() or not path.stat().st_size:
        return
    with suppress(ConfigError):  # what cannot be read is no entry either
        if [*ZooFile(path).entries] == [env]:
            return
    raise ConfigError(
        f"{path} holds more than an entry for {env}, which would be lost. Name a new file."
    )


def _as_entry(result: RunData, path: Path, task: int | str | None) -> str:
    if result.best is None:
        raise ConfigError(why_no_winner(result))
    experiment = folder.stored_experiment(result.path)
    nth = task_number(experiment["tasks"] or [], task)
    if experiment["tasks"]:
        own = parse_experiment(experiment).on_each_task()[nth]
        experiment |= {"env": as_data(own.env), "total_steps": own.total_steps}
        if own.eval.env:
            experiment["eval"]["env"] = as_data(scored_on(own))
    saved = read_member(*place_of(result, AgentId(result.best.trial, 0, nth)))
    entry = Entry(experiment, result.best.hparams, Spaces.from_data(saved.notes))
    lost = [f"Not in this entry: {what}." for what in entry.lost]
    for line in lost:
        warn(line)
    _refuse_to_replace_others(path, entry.env)
    options = ["--algo", entry.algo, "--env", entry.env, "--conf-file", path.name, *entry.options]
    command = f"python -m rl_zoo3.train {shlex.join(options)}"
    return entry_text(entry.env, entry.settings, [command, *entry.notes, *lost])
