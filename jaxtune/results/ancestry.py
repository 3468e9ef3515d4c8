"""One member's ancestry, in plain lines."""

import math
from typing import Any

from jaxtune.core.errors import ConfigError
from jaxtune.core.text import brief
from jaxtune.results.lineage import ancestry
from jaxtune.results.run_data import RunData, is_pbt, pick_member
from jaxtune.store.csv_files import Row


def tell_ancestry(result: RunData, trial: int | None, seed: int | None) -> str:
    if not is_pbt(result):
        raise ConfigError(f"{result.path} ran without PBT, so no member copied another.")
    trial, seed = pick_member(result, trial, seed)
    member: Any = result.members.set_index(["trial", "seed"]).loc[trial, seed]
    chain = ancestry(result.lineage.to_dict("records"), trial, seed)  # type: ignore[arg-type]
    names = [name for name in result.varied if f"{name}_new" in result.lineage]
    lines = [
        f"Trial {trial}, seed {seed}: {_score(member['score'])} after {member['steps']:,} steps."
    ]
    if not chain:
        return f"{lines[0]}\nIt never copied another member."

    lines += ["", f"Its weights started as trial {chain[0]['donor']}, with:"]
    lines += [f"  {name} {_value(chain[0][f'{name}_donor'])}" for name in names]
    for copy in chain:
        lines += [
            "",
            f"At step {copy['step']:,} trial {copy['trial']} ({_score(copy['trial_score'])}) "
            f"copied trial {copy['donor']} ({_score(copy['donor_score'])}).",
            *(_changes(copy, names) or ["  No value changed."]),
        ]
    return "\n".join(lines)


def _changes(copy: Row, names: list[str]) -> list[str]:
    """From the donor's values, since it is the donor's weights that go on."""
    pairs = {name: (copy[f"{name}_donor"], copy[f"{name}_new"]) for name in names}
    return [
        f"  {name} went from {_value(old)} to {_value(new)}"
        for name, (old, new) in pairs.items()
        if _value(old) != _value(new)
    ]


def _score(score: Any) -> str:
    return "no score" if math.isnan(score) else f"score {brief(float(score))}"


def _value(value: Any) -> str:
    return "null" if isinstance(value, float) and math.isnan(value) else brief(value)
