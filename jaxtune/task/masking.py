"""Deciding whether an environment's action mask is applied."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from jaxtune.envs.base import Environment
from jaxtune.envs.checks.findings import Finding
from jaxtune.envs.masks import OR_NO_MASKS, WHERE_MASKS_GO, MaskSource


class Masking(NamedTuple):
    """The experiment's `mask_actions`, and whether its learner takes masks.

    Attributes:
        sources: the only ones that a mask is read from, or None for all.
    """

    setting: bool | str = "auto"
    is_possible: bool = True
    sources: Sequence[str] | None = None

    def settle(
        self, env: Environment, offers: Sequence[MaskSource], unread: Sequence[str]
    ) -> Iterator[Finding]:
        """Have the environment apply the mask that it offers, or say why it does not.

        `unread` are its names that are surely meant as a mask, in case it `offers` none.
        """
        if not self.setting:
            return
        if not offers and self.setting is True:
            mend = f"Give it one, or remove that key. {WHERE_MASKS_GO}"
            yield mask_refusal(f"mask_actions is true, but it offers no action mask. {mend}")
        elif not offers:
            yield from [_without_a_mask(unread)] if env.spaces.options else []
        elif self.sources is not None and not {*map(str, offers)} & {*self.sources}:
            problem = f"its {offers[0]} is not applied, as this run began without it."
            yield Finding("warn", "action_masks", f"{problem} To apply it, start anew.")
        elif self.is_possible:
            env.apply_masks()
            yield Finding("ok", "action_masks", f"its {offers[0]} is applied as the mask")
        else:
            problem = "it offers an action mask, but this learner's act and predict take no mask."
            yield mask_refusal(f"{problem} See jaxtune.Learner. {OR_NO_MASKS}")


def mask_refusal(text: str) -> Finding:
    return Finding("FAIL", "action_masks", text)


def _without_a_mask(names: Sequence[str]) -> Finding:
    if not names:
        return Finding("ok", "action_masks", f"none, so every action is legal. {WHERE_MASKS_GO}")
    problem = f"its {names[0]} cannot be read as a mask, so policies could take illegal actions."
    return mask_refusal(f"{problem} {WHERE_MASKS_GO} {OR_NO_MASKS}")
