"""The site's glossary. Each page defines a term in the first section that uses it."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from ctbench.reporting.documents import Section


class Term(NamedTuple):
    """A regular expression that detects a term's use, and the term's definition."""

    pattern: str
    definition: str


GLOSSARY = {
    "Draw": Term(r"\b[Dd]raws?\b", "One sample of a dataset, split into rows to learn from and rows to be tested on."),
    "PEHE": Term(
        r"PEHE", "The mean squared error of each person's effect. Boards and the key pehe hold its square root."
    ),
    "Task, family": Term(
        r"\b([Tt]asks?|[Ff]amily|[Ff]amilies)\b", "A task is one problem, and a family is the tasks from one source."
    ),
    "Development, test, prospective": Term(
        r"\b([Dd]evelopment|[Tt]est|[Pp]rospective) famil|\((test|prospective)\)",
        "Our method's defaults were chosen on the development families, and the others test it. The prospective ones "
        "were added after it was frozen. All are public.",
    ),
    "Ours": Term(
        r"\bours[,)]|marked ours", "A method of ctbench's own. The data on which it was developed flatters it."
    ),
    "Win rate": Term(
        r"\b[Ww]in rates?\b",
        "The share of meetings won, where two methods meet on each draw and families weigh the same.",
    ),
    "Rank range, P(first)": Term(
        r"Rank range", "The ranks that paired 95% intervals leave open, and the probability of being first."
    ),
    "External": Term(r"[( ]external[,)]", "Outside software, run through its own package in its own environment."),
    "Untuned": Term(r"untuned[,)]", "It ran with its defaults, while its rivals were tuned."),
    "Star": Term(
        r"\ba star\b|\bStars\b|Could be best", "A rank with * could be the best: no rival is shown to beat that method."
    ),
    "Paper": Term(
        r"“Paper”", "The Deep-Treat paper's own figure. On nsabp it is from private data, which we only simulate."
    ),
    "Regret": Term(
        r"\b[Rr]egret\b", "How far the recommended treatments' mean outcome falls short of the best possible."
    ),
    "Q": Term(r"\bQ\b", "On real data, the effects' squared error, less that of predicting no effect."),
    "Doubly robust value": Term(
        r"doubly robust value", "The mean outcome under a method's recommendations, estimated from held-out rows."
    ),
    "Unadjusted": Term(r"\(unadjusted", "It compares the treatments' plain means, and ignores confounding."),
    "RMST": Term(r"RMST", "Restricted mean survival time: the mean time without the event, up to a horizon."),
    "Compliers": Term(r"\b[Cc]omplier", "The people who take the treatment only if the instrument encourages it."),
    "RMSE": Term(r"\bRMSE\b", "Root mean squared error."),
    "s/draw": Term(r"s/draw", "CPU seconds for one draw, tuning included."),
}


def add_glossary(sections: Sequence[Section]) -> list[Section]:
    """Return the `sections` of one page, each with the definitions of the terms that it is the first to use."""
    undefined_terms, annotated_sections = dict(GLOSSARY), []
    for section in sections:
        text = "\n".join(_iterate_texts(section))
        glossary = {name: term.definition for name, term in undefined_terms.items() if re.search(term.pattern, text)}
        undefined_terms = {name: term for name, term in undefined_terms.items() if name not in glossary}
        annotated_sections.append(replace(section, glossary=glossary))
    return annotated_sections


def _iterate_texts(section: Section) -> Iterator[str]:
    yield from (section.title, *section.paragraphs, *section.facts, *section.facts.values(), *section.figures)
    if section.chooser:
        yield from section.chooser["header"]
    if section.comparison:
        yield from section.comparison["methods"]
        yield from (cell for table in section.comparison["tables"] for row in table["boards"] for cell in row["about"])
    for table in section.tables:
        yield from (table.title, *table.header, *table.notes)
        yield from (row[column] for row in table.rows for column in table.text_columns)
