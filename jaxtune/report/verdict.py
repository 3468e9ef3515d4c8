"""Who won, and how sure that is, in sentences."""

import numpy as np

from jaxtune.core.text import brief, counted, with_interval
from jaxtune.report.feasibility import broken_by_retrainings, metric_lines
from jaxtune.selection.estimates import ENOUGH_TRAININGS, Estimate, difference, is_ahead
from jaxtune.store.run_data import (
    RunData,
    candidates_of,
    experiment_of,
    has_tasks,
    leaders_of,
    objective_of,
    ranked_candidates,
    retrainings_of,
    winners_estimate,
)


def answer(result: RunData) -> list[str]:
    """The first line has the score that can be relied on."""
    best, validation, leaders = result.best, result.summary["validation"], leaders_of(result)
    assert best is not None
    who, score = candidates_of(result).name_of((best.trial, best.seed)), brief(best.score)
    objective, is_level = objective_of(result), _is_level_with_the_winner(result)
    ends = objective.utility(ranked_candidates(result)["score"].to_numpy()[is_level])
    ties = int((ends == ends[0]).sum()) - 1
    as_others = f", as did {counted(ties, 'other')}" if ties > 0 else ""
    own = result.members[result.members["trial"] == best.trial]
    if (own["status"] == "stopped").any():
        as_others += f", and was stopped at step {own['steps'].max():,}"
    where = " on its worst task" if has_tasks(result) else ""
    metrics = metric_lines(result, best.metrics, "Its", where)
    if leaders:
        first = leaders[0]
        lines = [
            f"Best: {who}, scoring {_interval(first)}.",
            f"That is its mean when retrained on {counted(first.seeds, 'new seed')}{_lost(first)}. "
            f"In tuning it scored {score}{as_others}.",
            *_doubts(first, validation["trainings"]),
            *metrics,
            *broken_by_retrainings(result),
        ]
        if len(is_level) > 1 and best.feasible:
            lines += [*_beside_the_baseline(result, leaders), *_beside_the_rivals(result, leaders)]
        return lines
    lines = [f"Best: {who}, scoring {score}{as_others}."]
    by_curve = objective.rank_by == "curve" and best.feasible and not result.summary["cut_short"]
    if by_curve and (ends > ends[0]).any():
        why = ", as the last scores are within noise" if result.summary["noise"] else ""
        lines.append(f"Another trial ended better, but the better curve wins{why}.")
    if validation:
        lines.append("No retraining of a leader gave a score, so do not rely on it.")
    elif len(result.trials) > 1:
        lines.append("It was not validated, so that score is partly luck.")
    elif (alone := winners_estimate(result)) and alone.low is not None:
        lines.append(f"Over its {alone.seeds} seeds, the mean is {_interval(alone)}.")
    return lines + metrics


def _is_level_with_the_winner(result: RunData) -> np.ndarray:
    """For each of the `ranked_candidates`, whether only their scores can have set the two apart."""
    others = ranked_candidates(result).filter(["rung", "diverged", "failed", "feasible"])
    return (others == others.iloc[0]).all(axis=1).to_numpy()


def best_agent(result: RunData) -> list[str]:
    """A line on the agent that `policy()` loads, unless that is simply the winner."""
    best, agent, play_off = result.best, result.best_agent, result.summary["play_off"]
    if best and has_tasks(result):
        return ["It has an agent for each task. To evaluate or export one, name its task."]
    if not best or not agent:
        return []
    who = candidates_of(result).name_of((agent.trial, agent.seed))
    if play_off and agent.episodes:
        if play_off["retraining"]:
            who = f"a retraining of trial {agent.trial} (seed {agent.seed})"
        if agent.step:
            who += f" as it was at step {agent.step:,}"
        score = with_interval(agent.score, agent.low, agent.high)
        won = f"won a play-off among {play_off['agents']}, and " * (play_off["agents"] > 1)
        return [
            f"Best agent: {who}, scoring {score} over {counted(agent.episodes, 'new episode')}. It "
            f"{won}is the one to evaluate and export.",
            *metric_lines(result, agent.metrics, "That agent's"),
        ]
    if agent.trial == best.trial and best.seed in (None, agent.seed):
        return []
    other = f"{who}, whose last score of {brief(agent.score)} is partly luck"
    return [f"The best trained agent is another: {other}. Evaluating and exporting use that one."]


def _interval(x: Estimate) -> str:
    return with_interval(x.mean, x.low, x.high)


def _in_full(x: Estimate) -> str:
    seeds = f" on {counted(x.seeds, 'seed')}" if x.low is None else ""
    return f"{_interval(x)}{seeds}{_lost(x)}{' and is infeasible' * bool(x.violation)}"


def _lost(x: Estimate) -> str:
    counts = {"that diverged": x.diverged, "whose environment failed": x.lost - x.diverged}
    parts = " and ".join(f"{n} {how}" for how, n in counts.items() if n)
    return f", not counting {parts}" if parts else ""


def _doubts(first: Estimate, trainings: int | None) -> list[str]:
    if first.has_no_spread:
        return ["Its retrainings all scored the same, so no interval can be given."]
    if first.low is None:
        scores = f" They scored {', '.join(map(brief, first.scores))}." if first.seeds > 1 else ""
        return [f"That is too few seeds for an interval.{scores}"]
    if trainings and trainings < ENOUGH_TRAININGS:
        return [f"Only {trainings} trainings ran to the end, which may miss a rare collapse."]
    return []


def _beside_the_baseline(result: RunData, leaders: list[Estimate]) -> list[str]:
    """Whether the search has beaten its baseline, if it has one that gave a score."""
    trial, objective = result.summary["validation"]["baseline"], objective_of(result)
    first, *rivals = leaders
    baseline = next((x for x in leaders if x.trial == trial), None)
    if baseline is None:
        return []
    who = f"trial {trial}"
    who += "" if experiment_of(result)["include"][trial] else ", with the default values"
    if baseline is first:

        def is_no_better(x: Estimate) -> bool:
            leads = objective.utility(np.array(x.scores or [x.mean]) - first.mean)
            return bool((leads <= 0).all() or x.violation) or is_ahead(first, x, objective)

        if rivals and all(map(is_no_better, rivals)):
            return [f"It is the baseline ({who}): the search found nothing better."]
        return [f"It is the baseline ({who}), though another trial may be as good or better."]
    gap, margin = difference(first, baseline, chance=0.05)
    if margin is None or baseline.violation:
        return [f"The baseline ({who}) scores {_in_full(baseline)}."]
    is_clear = objective.utility(gap) > margin and first.is_reliable
    verdict = "clearly better than" if is_clear else "not clearly better than"
    return [f"It is {verdict} the baseline ({who}), which scores {_in_full(baseline)}."]


def _beside_the_rivals(result: RunData, leaders: list[Estimate]) -> list[str]:
    first, *rivals = leaders
    if not rivals and retrainings_of(result) > first.seeds + first.lost:
        return ["No retraining of its rivals gave a score."]
    if not rivals:
        return [
            "No trial is clearly ahead, as no rival was retrained. Set validate.top to compare."
        ]
    is_clear = result.summary["validation"]["clearly_ahead"]
    verdict = "It is clearly ahead" if is_clear else "No trial is clearly ahead"
    name_of = candidates_of(result).name_of
    lines = [f"{verdict}: {name_of(rivals[0].who)} scores {_in_full(rivals[0])}."]
    for x in rivals:
        if first.is_reliable and not x.is_reliable:
            how = f"{x.diverged} diverged" if x.diverged else f"{x.lost} failed"
            who = name_of(x.who).capitalize()
            lines.append(f"{who} cannot win: of its {x.seeds + x.lost} retrainings, {how}.")
    return lines
