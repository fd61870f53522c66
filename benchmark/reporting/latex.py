"""The LaTeX writer. Its tables compile with pdflatex and fit the page."""

import re
import unicodedata
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import groupby

from ctbench.reporting.tables import Table, to_single_line

HEADER_COMMENT = r"% Needs \usepackage{booktabs}. With \usepackage{graphicx}, a wide table shrinks to fit the page."
ESCAPES = {character: "\\" + character for character in "&%$#_{}"} | {
    "\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "<": r"\textless{}",
    ">": r"\textgreater{}", "|": r"\textbar{}", "[": "{[}", "]": "{]}", "*": "{*}", "–": "--", "κ": r"$\kappa$",
    "λ": r"$\lambda$", "−": "$-$", "×": r"$\times$", "±": r"$\pm$", "†": r"\dag{}",
    "`": "'", '"': "''",
}  # fmt: skip
# The glyphs of the default fonts, in Unicode NFD form: ASCII, a few more letters, and the common accents.
SUPPORTED_GLYPH = re.compile("[ -~ßæÆøØ]|[aeiouAEIOU][\u0300\u0301\u0302\u0308]|[anoANO]\u0303|[cC]\u0327|[aA]\u030a")
MINUS_SIGN = re.compile(r"(?<![\w.%-])-(?=\d)")
ROWS_PER_PAGE = 36
MAX_PENDING_FLOATS = 12  # LaTeX fails if too many floats await placement


def format_as_latex(tables: Iterable[Table]) -> str:
    """Return `tables` as LaTeX floats, for a document that loads the booktabs package."""
    lines = [HEADER_COMMENT]
    for count, page in enumerate((page for table in tables for page in _paginate(table)), start=1):
        lines += [*_format_float(page), ""]
        if count % MAX_PENDING_FLOATS == 0:
            lines.append(r"\clearpage")
    return "\n".join(lines)


def _escape(text: str) -> str:
    """Escape `text`. A character that has no glyph is replaced by its code point."""
    parts: list[str] = []
    for character in MINUS_SIGN.sub("−", to_single_line(text)):
        if character == "-" and parts[-1:] == ["-"]:
            parts.append("{}-")  # two hyphens would become a dash
        elif character in ESCAPES:
            parts.append(ESCAPES[character])
        elif SUPPORTED_GLYPH.fullmatch(unicodedata.normalize("NFD", character)):
            parts.append(character)
        else:
            parts.append(f"(U+{ord(character):04X})")
    return "".join(parts)


def _paginate(table: Table) -> Iterator[Table]:
    """Split a long `table`, since a float cannot break across pages."""
    for start in range(0, max(1, len(table.rows)), ROWS_PER_PAGE):
        rows = table.rows[start : start + ROWS_PER_PAGE]
        page = replace(table, rows=rows, bold_rows=tuple(index - start for index in table.bold_rows))
        page = replace(page, bold_cells={(index - start, column) for index, column in table.bold_cells})
        yield replace(page, title=f"{table.title} (continued)", notes=(), conclusion="") if start else page


def _format_float(table: Table) -> list[str]:
    """Return the lines of one float. The first note describes the run, so it joins the caption."""
    caption = " ".join([f"{table.title}.", *table.notes[:1]])
    alignment = "".join("l" if column in table.text_columns else "r" for column in range(len(table.header)))
    lines = [
        r"\begin{table}[htbp]",
        r"\centering",
        rf"\caption{{{_escape(caption)}}}",
        r"\smallskip\small\setlength{\tabcolsep}{4pt}\providecommand{\resizebox}[3]{#3}",
        r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
        rf"\begin{{tabular}}{{{alignment}}}",
        r"\toprule",
        *_format_column_groups(table),
        " & ".join(map(_escape, table.header)) + r" \\",
        r"\midrule",
    ]
    for index, row in enumerate(table.rows):
        cells = list(map(_escape, row))
        bold_columns = {column for row_index, column in table.bold_cells if row_index == index}
        if index in table.bold_rows:
            bold_columns.update(table.bold_columns or range(len(cells)))
        for column in bold_columns:
            cells[column] = rf"\textbf{{{cells[column]}}}"
        lines.append(" & ".join(cells) + r" \\")
    lines += [r"\bottomrule", r"\end{tabular}}"]
    if footnote := " ".join([*table.notes[1:], table.conclusion]).strip():
        lines.append(rf"\par\smallskip\parbox{{\linewidth}}{{\footnotesize\raggedright {_escape(footnote)}}}")
    return [*lines, r"\end{table}"]


def _format_column_groups(table: Table) -> list[str]:
    titles, rules, first_column = [], [], 1
    for group, columns in groupby(table.column_groups):
        count = len(list(columns))
        titles.append(rf"\multicolumn{{{count}}}{{c}}{{{_escape(group)}}}")
        if group:
            rules.append(rf"\cmidrule(lr){{{first_column}-{first_column + count - 1}}}")
        first_column += count
    return [" & ".join(titles) + r" \\", *rules] if titles else []
