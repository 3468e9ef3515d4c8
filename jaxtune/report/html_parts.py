"""The parts of a page that needs no network. All text passes through `escape`."""

import json
from collections.abc import Iterable, Mapping
from html import escape
from importlib import resources
from pathlib import Path
from string import Template
from typing import TYPE_CHECKING

from jaxtune.core.text import brief
from jaxtune.report.plotly_json import Figure
from jaxtune.store import folder

if TYPE_CHECKING:
    import pandas as pd

_MOST_ROWS = 2000


def document(title: str, opening: str, sections: Mapping[str, str]) -> str:
    """The whole page. Empty sections are left out."""
    body = "".join(f"<h2>{escape(name)}</h2>{part}" for name, part in sections.items() if part)
    template = Template(Path(__file__).with_name("page.html").read_text("utf-8"))
    plotly = (resources.files("plotly") / "package_data/plotly.min.js").read_text("utf-8")
    return template.substitute(title=escape(title), body=opening + body, plotly=plotly)


def plots(*figures: Figure | None) -> str:
    """A row of figures, which page.html draws where their scripts stand."""
    texts = (json.dumps(figure, default=lambda x: x.item()) for figure in figures if figure)
    # In a script, only "<" can end the text early.
    texts = (text.replace("<", "\\u003c") for text in texts)
    row = "".join(f"<div><script>place({text})</script></div>" for text in texts)
    return f'<div class="plots">{row}</div>' if row else ""


def paragraphs(lines: Iterable[str], kind: str = "") -> str:
    return "".join(f'<p class="{kind}">{escape(line)}</p>' for line in lines)


def table(frame: "pd.DataFrame", sort_by: "pd.DataFrame | None" = None) -> str:
    """One that sorts by any column. Where `frame` has numbers as text, `sort_by` has them whole."""

    def cell(value: object, key: object) -> str:
        is_number = isinstance(key, int | float) and not isinstance(key, bool)
        number = f' data-number="{key}"' if is_number else ""
        return f"<td{number}>{escape(f'{value:,}' if type(value) is int else brief(value))}</td>"

    shown = frame.head(_MOST_ROWS).astype(object)
    keys = shown if sort_by is None else sort_by.head(_MOST_ROWS).astype(object)
    head = "".join(f"<th><button>{escape(name)}</button></th>" for name in shown.columns)
    pairs = zip(shown.itertuples(index=False), keys.itertuples(index=False), strict=True)
    rows = "".join(f"<tr>{''.join(map(cell, *pair))}</tr>" for pair in pairs)
    rest = len(frame) - len(shown)
    more = [f"{rest:,} more are in {folder.RESULTS}."] if rest else []
    table = f"<table><thead><tr>{head}</tr></thead><tbody>{rows}</tbody></table>"
    return f'<div class="scroll">{table}</div>{paragraphs(more)}'
