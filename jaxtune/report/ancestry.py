"""One member's ancestry, in plain lines."""

import math

from jaxtune.core.errors import ConfigError
from jaxtune.core.text import brief
from jaxtune.core.types import Row
from jaxtune.selection.lineage import ancestry
from jaxtune.store import folder
from jaxtune.store.agents import AgentId, pick_agent, pick_member
from jaxtune.store.csv_files import rows_of
from jaxtune.store.run_data import RunData, seeds_of


def ancestry_text(result: RunData, trial: int | None, seed: int | None) -> str:
    if not (result.path / folder.LINEAGE).exists():
        raise ConfigError(f"{result.path} ran without PBT, so no member copied another.")
    agent = pick_agent(result, trial, seed)
    if agent.seed >= seeds_of(result):  # a retraining has copied no one
        agent = AgentId(*pick_member(result, trial, seed))
    own = f"trial == {agent.trial} and seed == {agent.seed}"
    (member,), copies = rows_of(result.members.query(own)), result.lineage
    score, steps = member["score"], member["steps"]
    if agent.step:  # a snapshot, from before the member's later copies
        *_, evaluation = rows_of(result.metrics.query(f"{own} and step == {agent.step}"))
        score, steps = evaluation["score"], agent.step
        copies = copies.query(f"not ({own} and step >= {steps})")
    chain = ancestry(rows_of(copies), agent.trial, agent.seed)
    names = [name for name in result.varied if f"{name}_new" in result.lineage]
    lines = [f"Trial {agent.trial}, seed {agent.seed}: {_score(score)} after {steps:,} steps."]
    if agent.step:
        end = f"{_score(member['score'])} after {member['steps']:,}"
        lines[0] += f" That is the best agent. The member went on, to {end}."
    if not chain:
        return f"{lines[0]}\nIt never copied another member."

    lines += ["", f"Its weights started as trial {chain[0]['donor']}, with:"]
    lines += [f"  {name} {_value(chain[0][f'{name}_donor'])}" for name in names]
    for copy in chain:
        taker = f"At step {copy['step']:,} trial {copy['trial']} ({_score(copy['trial_score'])})"
        donor = f"copied trial {copy['donor']} ({_score(copy['donor_score'])})"
        lines += ["", f"{taker} {'kept its weights' if copy['donor'] == copy['trial'] else donor}."]
        lines += _changes(copy, names) or ["  No value changed."]
    return "\n".join(lines)


def _changes(copy: Row, names: list[str]) -> list[str]:
    """How a copy changed the donor's values, since it is the donor's weights that go on."""
    pairs = {name: (copy[f"{name}_donor"], copy[f"{name}_new"]) for name in names}
    return [
        f"  {name} went from {_value(old)} to {_value(new)}"
        for name, (old, new) in pairs.items()
        if _value(old) != _value(new)
    ]


def _score(score: float) -> str:
    return "no score" if math.isnan(score) else f"score {brief(float(score))}"


def _value(value: object) -> str:
    return "null" if isinstance(value, float) and math.isnan(value) else brief(value)
