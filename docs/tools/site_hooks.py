"""MkDocs hooks that let the same Markdown work on a git host and on the site.

The README becomes the site's first page. A file or folder of the repository that a page links to gets a page of its
own. A link to anything that doesn't exist is left alone, so that the strict build fails on it.
"""

import os
import re
from pathlib import Path

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files, InclusionLevel

ROOT = Path(__file__).resolve().parents[2]
DOCS = ROOT / "docs"
README = ROOT / "README.md"
LINK = re.compile(r"(?<=\]\()[^):#]+(?=[)#])")


def on_files(files: Files, config: MkDocsConfig) -> Files:
    pages = [(page, DOCS / page.src_uri) for page in files.documentation_pages()]

    def address_of(target: Path) -> str:
        if target.is_relative_to(DOCS):
            return target.relative_to(DOCS).as_posix()
        is_listed = target.suffix not in (".md", ".ipynb")
        address = "index.md" if target == README else f"source/{target.relative_to(ROOT).as_posix()}{'.md' * is_listed}"
        if address not in files.src_uris:
            content = _listing(target) if is_listed else target.read_text(encoding="utf-8")
            level = InclusionLevel.INCLUDED if target == README else InclusionLevel.NOT_IN_NAV
            files.append(file := File.generated(config, address, content=content, inclusion=level))
            pages.extend([(file, target)] * (target.suffix == ".md"))
        return address

    def on_site(link: str, source: Path, page: File) -> str:
        if not (target := (source.parent / link).resolve()).exists():
            return link
        return Path(os.path.relpath(address_of(target), Path(page.src_uri).parent)).as_posix()

    address_of(README)
    for page, source in pages:  # The list grows as links lead to Markdown outside docs/.
        page.content_string = LINK.sub(lambda link, s=source, p=page: on_site(link[0], s, p), page.content_string)
    return files


def _listing(target: Path) -> str:
    """A page with the text of a file, or of each Python and YAML file in a folder."""
    parts = [f"# `{target.relative_to(ROOT).as_posix()}`"]
    for file in sorted([*target.rglob("*.py"), *target.rglob("*.yaml")]) if target.is_dir() else [target]:
        parts += [f"## `{file.relative_to(target).as_posix()}`"] if target.is_dir() else []
        parts += [f"````{file.suffix[1:]}\n{file.read_text(encoding='utf-8')}````"]
    return "\n\n".join(parts)
