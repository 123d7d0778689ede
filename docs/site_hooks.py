"""Brings the pages outside docs/ into the site that ``mkdocs build`` makes."""

import re
from pathlib import Path
from typing import Any

from mkdocs.structure.files import File, Files

ROOT = Path(__file__).parents[1]
# Each file of the repository, and its place in the site.
OUTSIDE = {
    "README.md": "index.md",
    "CHANGELOG.md": "CHANGELOG.md",
    "CONTRIBUTING.md": "CONTRIBUTING.md",
    "legacy_compat/_demo/CREDITS.md": "legacy_compat/_demo/CREDITS.md",
    "notebooks/README.md": "notebooks/README.md",
    **{f"notebooks/{x.name}": f"notebooks/{x.name}" for x in ROOT.glob("notebooks/*.ipynb")},
}


def on_files(files: Files, config: Any) -> Files:
    for source, place in OUTSIDE.items():
        files.append(File.generated(config, place, abs_src_path=str(ROOT / source)))
    return files


def on_page_markdown(markdown: str, page: Any, **_: Any) -> str:
    """In the site, docs/ and the repository's root are one folder."""
    if page.file.src_uri in OUTSIDE.values():
        return re.sub(r"\]\((\.\./)?docs/", r"](\1", markdown)
    if "/" in page.file.src_uri:
        return markdown
    return markdown.replace("](../README.md", "](index.md").replace("](../", "](")
