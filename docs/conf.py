"""Sphinx's settings for ``make docs``: the manual, the notebooks and the API as one site."""

import logging
import re
from pathlib import Path

from docutils import nodes
from sphinx.addnodes import pending_xref
from sphinx.application import Sphinx

import bayesmodels

# Furo's colour schemes turn on all logging, and PyTensor then narrates its import.
logging.getLogger("pytensor.configparser").setLevel(logging.WARNING)

project = "bayesmodels"
release = bayesmodels.__version__
extensions = ["myst_nb", "sphinx.ext.autodoc", "sphinx.ext.autosummary", "sphinx.ext.napoleon"]

root_doc = "README"
include_patterns = [
    "README.md",
    "CHANGELOG.md",
    "docs/**",
    "notebooks/*.ipynb",
    "bayesmodels/data/*.md",
]
exclude_patterns = ["docs/templates", ".venv", "build"]
templates_path = [str(Path(__file__).parent / "templates")]

myst_heading_anchors = 3
smartquotes_action = "D"  # Dashes only, so that primes and quotes stay as they are typed.
highlight_language = "none"
# The tests run the notebooks; the site shows the outputs that were saved.
nb_execution_mode = "off"

default_role = "py:obj"
autodoc_typehints = "none"
autodoc_member_order = "bysource"
# Some file systems cannot tell the page of Fit from that of fit.
autosummary_filename_map = {
    f"bayesmodels.{name}": f"class.{name}" for name in bayesmodels.__all__ if name[0].isupper()
}
napoleon_use_rtype = False
napoleon_use_ivar = True

html_theme = "furo"
html_title = f"{project} {release}"
html_static_path = ["static"]
html_css_files = ["site.css"]
html_show_copyright = False
html_copy_source = False


def add_menu(_app: Sphinx, name: str, source: list[str]) -> None:
    """Make the site's menu from the README's table of pages, a section for each row."""
    if name != root_doc:
        return
    table = source[0].partition("## Manual")[2]
    for part, links in re.findall(r"^\| (.+?) \| (\[.+) \|$", table, re.MULTILINE):
        entries = re.findall(r"\[(.+?)\]\((.+?)\.\w+\)", links)
        pages = [f"{title} <{page}>" for title, page in entries]
        lines = ["```{toctree}", ":hidden:", f":caption: {part}", *pages, "```"]
        source[0] += "\n" + "\n".join(lines) + "\n"


def trim_examples(_app: Sphinx, _name: str, source: list[str]) -> None:
    """Drop the blank line with which doctest needs an example to end."""
    source[0] = source[0].replace("\n\n```\n", "\n```\n")


def link_calls(_app: Sphinx, page: nodes.document) -> None:
    """Link each call in the prose, such as ``bm.glm`` or ``fit.check()``, to its reference."""
    owners = {"bm": "", "fit": "Fit.", "selection": "Selection."}
    for code in list(page.findall(nodes.literal)):
        call = re.match(rf"({'|'.join(owners)})\.(\w+)", code.astext())
        parents = code.parent, code.parent.parent
        if call and not any(isinstance(each, pending_xref | nodes.reference) for each in parents):
            target = f"bayesmodels.{owners[call[1]]}{call[2]}"
            link = pending_xref(refdomain="py", reftype="obj", reftarget=target)
            code.replace_self(link)
            link += code


def setup(app: Sphinx) -> None:
    """Edit the pages as they are read."""
    app.connect("source-read", add_menu)
    app.connect("source-read", trim_examples)
    app.connect("doctree-read", link_calls)
