"""A comparison as text for a terminal, or as HTML for a notebook."""

import textwrap
from html import escape
from typing import Any

import pandas as pd

Section = tuple[str, pd.DataFrame | list[str]]  # a heading, and a table or sentences
WIDTH = 100
MAX_NOTES, MAX_NOTE_LENGTH = 3, 400  # shown for each model
BLANK = "-"
SENTENCES = {
    "better": "better than {versus}, by {score}.",
    "worse": "worse than {versus}, by {score}.",
    "no evidence": "no evidence of a difference from {versus}, by {score}.",
    "failed": "failed; see the notes.",
    "no baseline": "no verdict, because its uniform sum failed; see the notes.",
}


def sections(
    frames: dict[str, pd.DataFrame], notes: dict[str, list[str]], folds: str, level: float, classifies: bool
) -> list[Section]:
    """`frames` holds the differences from each baseline, by its name."""
    frame = next(iter(frames.values()))
    error, percent = "error rate" if classifies else "RMSE", f"{100 * level:g} %"
    labels = {"error": error, "log_density": "log density"}
    scores = {
        error: _formatted(frame["error"], "{:.4f}" if classifies else "{:#.4g}"),
        "log density": _formatted(frame["log_density"], "{:.3f}"),
        f"{percent} coverage": _formatted(frame["coverage"], "{:.3f}"),
        "fit seconds": _formatted(frame["seconds"], "{:.2f}"),
    }
    judged = pd.concat(each[each["verdict"].notna()] for each in frames.values())
    shared = f", widened for {len(judged)} verdicts" if len(judged) > 1 else ""
    verdicts = [
        f"{name}: "
        + SENTENCES[row.verdict].format(versus=f"the {row.versus}", score=labels.get(row.judged_on))
        for name, row in judged.iterrows()
    ]
    parts: list[Section] = [
        (f"Means over {folds} (lower {error} and higher log density are better)", _table(scores)),
        *(
            (f"Differences from the {versus}, with {percent} intervals{shared}", _differences(each, labels))
            for versus, each in frames.items()
        ),
        ("Notes", [f"{name}: {note}" for name, own in notes.items() for note in _abridged(own)]),
        ("Verdict", list(dict.fromkeys(verdicts))),
    ]
    return [(heading, body) for heading, body in parts if len(body)]


def text(parts: list[Section]) -> str:
    def show(body: Any) -> str:
        if isinstance(body, pd.DataFrame):
            return body.to_string(col_space=dict(zip(body, _widths(body), strict=True)))
        return "\n".join(textwrap.fill(line, WIDTH, subsequent_indent="    ") for line in body)

    return "\n\n".join(f"{heading}\n{show(body)}" for heading, body in parts)


def html(parts: list[Section]) -> str:
    def show(body: Any) -> str:
        if isinstance(body, pd.DataFrame):
            return body.to_html(border=0, escape=True)
        return "<ul>" + "".join(f"<li>{escape(line)}</li>" for line in body) + "</ul>"

    return "<div>" + "".join(f"<p><b>{escape(h)}</b></p>{show(body)}" for h, body in parts) + "</div>"


def _differences(frame: pd.DataFrame, labels: dict[str, str]) -> pd.DataFrame:
    compared = frame[frame["versus"].notna()]
    versus = {"versus": compared["versus"]} if compared["versus"].nunique() > 1 else {}
    return _table(versus | {label: _intervals(compared, score) for score, label in labels.items()})


def _formatted(values: pd.Series, form: str) -> pd.Series:
    return values.map(lambda value: BLANK if pd.isna(value) else form.format(value))


def _intervals(frame: pd.DataFrame, score: str) -> pd.Series:
    rows = frame[[f"{score}_{part}" for part in ("difference", "low", "high")]].to_numpy()
    cells = [BLANK if pd.isna(row[0]) else "{:+.3g} [{:+.3g}, {:+.3g}]".format(*row) for row in rows]
    return pd.Series(cells, frame.index, dtype=object)


def _table(columns: dict[str, pd.Series]) -> pd.DataFrame:
    """Without the columns that no row has."""
    return pd.DataFrame({name: c for name, c in columns.items() if (c != BLANK).any()}).rename_axis(None)


def _widths(table: pd.DataFrame) -> list[int]:
    """Each column's width, with a wider gap than pandas leaves, to keep the intervals apart."""
    return [2 + max(map(len, [name, *cells])) for name, cells in table.items()]


def _abridged(notes: list[str]) -> list[str]:
    shown = [textwrap.shorten(note, MAX_NOTE_LENGTH) for note in notes[:MAX_NOTES]]
    return shown + ([f"{len(notes) - MAX_NOTES} more in .notes."] if len(notes) > MAX_NOTES else [])
