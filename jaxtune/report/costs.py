"""What a run cost, in steps and in seconds."""

from jaxtune.core.text import duration
from jaxtune.core.types import JsonObject


def counts_steps(summary: JsonObject) -> bool:
    """A training function's steps are only the points of its curve, unless they have been given."""
    return not summary["train"] or summary["train"]["counts_steps"]


def cost_lines(summary: JsonObject) -> list[str]:
    steps, training = summary["env_steps"], summary["train_seconds"]
    rate = f" ({steps / training:,.0f} a second)" if training else ""
    in_all = f" With validation, {all_steps(summary):,}." if summary["validation"] else ""
    times = {name: duration(seconds) for name, seconds in time_spent(summary).items()}
    if "environment" in times and not summary["env_on_host"]:
        times["environment"] = f"about {times['environment']}"
    trained = [f"Trained {steps:,} steps in {duration(training)}{rate}.{in_all}"]
    return [
        *(trained if counts_steps(summary) else []),
        f"Time: {', '.join(f'{name} {time}' for name, time in times.items())}.",
        *time_advice(summary),
    ]


def all_steps(summary: JsonObject) -> int:
    """The training steps of tuning and of validation."""
    return summary["env_steps"] + (summary["validation"] or {}).get("steps", 0)


def time_advice(summary: JsonObject) -> list[str]:
    on_host = summary["eval_env_seconds"]
    if summary["env_on_host"]:
        on_host += summary["env_seconds"]
    share = on_host / max(summary["train_seconds"] + summary["eval_seconds"], 1e-9)
    advice = (
        f"Stepping the environment in Python took {share:.0%} of training and evaluating, and "
        "no GPU can speed that up. jaxtune check-env says what keeps it from being compiled."
    )
    return [advice] if share > 0.5 and summary["env_steps"] else []


def time_spent(summary: JsonObject) -> dict[str, float]:
    """Seconds by activity. A compiled environment runs inside training, so that is an estimate."""
    environment = min(summary["env_seconds"], summary["train_seconds"])
    training = {
        "environment": environment,
        "learning": summary["train_seconds"] - environment,
        "evaluating": summary["eval_seconds"],
    }
    spent = {
        "compiling": summary["compile_seconds"],
        **({"training": sum(training.values())} if summary["train"] else training),
        "searching": summary["search_seconds"],
        "validating": summary["validate_seconds"],
        "play-off": summary["play_off_seconds"],
        "saving": summary["save_seconds"],
    }
    optional = ("searching", "validating", "play-off")
    return {name: seconds for name, seconds in spent.items() if seconds or name not in optional}
