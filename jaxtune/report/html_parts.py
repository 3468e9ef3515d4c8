"""The parts of a page that needs no network. All text passes through `escape`."""

import importlib.util
import json
from collections.abc import Iterable, Mapping
from html import escape
from pathlib import Path
from string import Template
from typing import TYPE_CHECKING

from jaxtune.core.text import brief
from jaxtune.report.plotly_json import Figure
from jaxtune.store import folder

if TYPE_CHECKING:
    import pandas as pd

_MOST_ROWS = 2000


class Page:
    """Collects the figures that its parts show."""

    def __init__(self) -> None:
        self._figures: list[Figure] = []

    def plots(self, *figures: Figure | None) -> str:
        shown, first = [figure for figure in figures if figure], len(self._figures)
        places = [f'<div id="plot{first + nth}"></div>' for nth in range(len(shown))]
        self._figures += shown
        return f'<div class="plots">{"".join(places)}</div>' if shown else ""

    def html(self, title: str, opening: str, sections: Mapping[str, str]) -> str:
        """Empty sections are left out."""
        body = "".join(f"<h2>{escape(name)}</h2>{part}" for name, part in sections.items() if part)
        template = Path(__file__).with_name("page.html").read_text(encoding="utf-8")
        return Template(template).substitute(
            title=escape(title),
            body=opening + body,
            # In a script, only "<" can end the text early.
            figures=json.dumps(self._figures, default=lambda x: x.item()).replace("<", "\\u003c"),
            plotly=_plotly_js(),
        )


def _plotly_js() -> str:
    spec = importlib.util.find_spec("plotly")
    assert spec is not None
    return (Path(str(spec.origin)).parent / "package_data" / "plotly.min.js").read_text("utf-8")


def paragraphs(lines: Iterable[str], kind: str = "") -> str:
    return "".join(f'<p class="{kind}">{escape(line)}</p>' for line in lines)


def table(frame: "pd.DataFrame") -> str:
    def cell(value: object) -> str:
        is_number = isinstance(value, int | float) and not isinstance(value, bool)
        key = f' data-number="{value}"' if is_number else ""
        return f"<td{key}>{escape(f'{value:,}' if type(value) is int else brief(value))}</td>"

    shown = frame.head(_MOST_ROWS).astype(object)
    head = "".join(f"<th><button>{escape(name)}</button></th>" for name in shown.columns)
    rows = "".join(f"<tr>{''.join(map(cell, row))}</tr>" for row in shown.itertuples(index=False))
    rest = len(frame) - len(shown)
    more = [f"{rest:,} more are in {folder.RESULTS}."] if rest else []
    table = f"<table><thead><tr>{head}</tr></thead><tbody>{rows}</tbody></table>"
    return f'<div class="scroll">{table}</div>{paragraphs(more)}'
