"""Sphinx configuration of the manual, with the pages that are generated from the commands and plugins."""

import re
from importlib.metadata import version as get_version

from typer.main import get_command

from ctbench.cli import app
from ctbench.cli.cards import build_card
from ctbench.registry import DATASET, METHOD, find_plugin, list_plugins

project = "ctbench"
release = get_version("ctbench")
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
default_role = "code"
smartquotes = False  # it would turn the `--` of an option into a dash

myst_enable_extensions = ["colon_fence", "deflist"]
myst_heading_anchors = 3
autodoc_default_options = {"members": True, "member-order": "bysource"}
napoleon_use_ivar = True
python_use_unqualified_type_names = True
maximum_signature_line_length = 100
toc_object_entries_show_parents = "hide"

html_theme = "furo"
html_title = "ctbench manual"
html_copy_source = False
html_show_copyright = False

# The manual is published in the directory `manual` of the leaderboard's site.
LEADERBOARD_LINK = re.compile(r"\[([^]]+)\]\(\.\./leaderboard/README\.md\)")
TITLED_BLOCK = re.compile(r"^```(\w+) title=(\S+)$", re.MULTILINE)


def escape_markdown(text):
    """Escape every Markdown character of `text` that is outside a code span."""
    return re.sub(r"(`[^`]*`)|([*_<>\[\]|\\])", lambda match: match[1] or rf"\{match[2]}", " ".join(text.split()))


def render_commands():
    """Return a section for each command, with the help text of its arguments and options."""
    lines = []
    for name, command in get_command(app).commands.items():
        context = command.make_context(f"ctbench {name}", [], resilient_parsing=True)
        usage = " ".join([context.command_path, *command.collect_usage_pieces(context)])
        lines += [f"## {name}", f"`{usage}`", escape_markdown(command.help)]
        for record in filter(None, (parameter.get_help_record(context) for parameter in command.params)):
            lines.append(f"`{record[0]}`\n: {escape_markdown(record[1])}")
    return "\n\n".join(lines)


def render_catalogue():
    """Return a section for each built-in plugin, with the card that `ctbench show` prints."""
    blocks = []
    for title, kind in (("Methods", METHOD), ("Datasets", DATASET)):
        blocks.append(f"## {title}")
        for name in list_plugins(kind):
            card = build_card(find_plugin(name, kind))
            card.facts.pop("Cannot run here", None)  # it describes the machine that builds the manual
            blocks += [f"### `{name}`", *map(escape_markdown, card.paragraphs)]
            blocks.append("\n".join(f"- **{label}:** {escape_markdown(text)}" for label, text in card.facts.items()))
            if table := card.parameters:
                rows = [table.header, ["---"] * len(table.header), *table.rows]
                blocks.append("\n".join(f"| {' | '.join(map(escape_markdown, row))} |" for row in rows))
    return "\n\n".join(blocks)


def expand_page(sphinx_app, page_name, source):
    """Fill in generated sections, and convert the Markdown that is written for a repository browser."""
    renderers = {"commands": render_commands, "catalogue": render_catalogue}
    text = re.sub(r"<!-- generated: (\w+) -->", lambda match: renderers[match[1]](), source[0])
    text = TITLED_BLOCK.sub(r"```{code-block} \1\n:caption: \2\n", text)
    source[0] = LEADERBOARD_LINK.sub(r'<a href="../index.html">\1</a>', text)


def setup(sphinx_app):
    sphinx_app.connect("source-read", expand_page)
