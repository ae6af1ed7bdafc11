"""Identifying the source code that a run used, so that runs from before and after an edit aren't mixed unnoticed."""

import ast
import hashlib
import subprocess
import sys
import sysconfig
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cache
from importlib.util import find_spec, resolve_name
from pathlib import Path
from typing import cast

from meta_exp.config.keys import Config, flatten
from meta_exp.runs.results import Code

PACKAGE = Path(__file__).resolve().parents[1]
WITHOUT_EFFECT_ON_SCORES = ("report", "figures", "inference", "sweeps")
SECTIONS = ("algorithm", "learner", "dataset", "optimizer", "callbacks")


def identify_code(config: Config) -> Code:
    """The commit and a hash of meta_exp, and the same for each of the user's modules that the config leads to."""
    targets = [
        str(value)
        for key, value in flatten({section: config[section] for section in SECTIONS}).items()
        if key.endswith("._target_")
    ]
    own = _own_modules(targets)
    return identify_package() | {
        "own": {name: _hash([ast.unparse(_parse(file)).encode()]) for name, file in sorted(own.items())},
        "own_commit": next((_commit(file.parent) for file in own.values() if not _is_installed(file)), None),
    }


@cache
def identify_package() -> Code:
    """It is found once in a process, because an edit doesn't reach the modules that are already imported."""
    files = sorted(file for pattern in ("*.py", "*.h") for file in PACKAGE.rglob(pattern))
    computing = [file for file in files if file.relative_to(PACKAGE).parts[0] not in WITHOUT_EFFECT_ON_SCORES]
    return {
        "commit": _commit(PACKAGE) if (PACKAGE.parent / ".git").exists() else None,
        "own": {},
        "meta_exp": _hash(file.read_bytes().replace(b"\r\n", b"\n") for file in computing),
    }


def continued_code(earlier: Code | None, now: Code) -> Code:
    """The entry of a run that goes on with the code of `now`. It lists the other versions under `earlier`."""
    others = [version for version in _versions([earlier]) if changed_modules([version, now])]
    return {**now, "earlier": others} if others else now


def changed_modules(codes: Iterable[Code | None]) -> list[str]:
    """The user's modules, and meta_exp, of which these runs used more than one version."""
    hashes: dict[str, set[str]] = {}
    for version in _versions(codes):
        for name, digest in [*version["own"].items(), ("meta_exp", version["meta_exp"])]:
            hashes.setdefault(name, set()).add(digest)
    return [name for name, found in hashes.items() if len(found) > 1]


def _versions(codes: Iterable[Code | None]) -> Iterator[Code]:
    """A run of the first release has no code on record."""
    for code in filter(None, codes):
        yield from code.get("earlier", ())
        yield cast(Code, {key: value for key, value in code.items() if key != "earlier"})


def _own_modules(targets: list[str]) -> dict[str, Path]:
    """The modules of the targets, and those that they import. The imports of an installed package aren't followed."""
    found: dict[str, Path] = {}
    waiting = [(target, True) for target in targets]
    while waiting:
        dotted, is_target = waiting.pop(0)
        for name, file in _modules_along(dotted):
            if name not in found and (is_target or not _is_installed(file)):
                found[name] = file
                waiting += [] if _is_installed(file) else [(each, False) for each in _imports(name, file)]
    return found


def _modules_along(dotted: str) -> Iterator[tuple[str, Path]]:
    """The source files of `a`, `a.b` and so on, for a name such as `a.b.Method`. Nothing is imported."""
    top, *rest = dotted.split(".")
    try:
        spec = None if top in ("meta_exp", "torch", *sys.stdlib_module_names) else find_spec(top)
    except (ImportError, ValueError):  # A notebook's __main__ has no file.
        return
    if spec and spec.origin and spec.origin.endswith(".py"):
        yield top, Path(spec.origin)
    for root in (spec and spec.submodule_search_locations) or ():
        for depth in range(1, len(rest) + 1):
            place = Path(root, *rest[:depth])
            for file in (place / "__init__.py", place.with_name(f"{place.name}.py")):
                if file.is_file():
                    yield ".".join([top, *rest[:depth]]), file


def _imports(module: str, file: Path) -> Iterator[str]:
    package = module if file.name == "__init__.py" else module.rpartition(".")[0]
    for node in ast.walk(_parse(file)):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            with suppress(ImportError):  # A relative import may stand in a branch that is never taken.
                origin = resolve_name("." * node.level + (node.module or ""), package)
                yield from (f"{origin}.{alias.name}" for alias in node.names)


def _parse(file: Path) -> ast.Module:
    """The syntax tree has no comments and no layout, so changing those doesn't count as an edit."""
    try:
        return ast.parse(file.read_bytes())
    except (SyntaxError, OSError):  # Importing the file is what reports this.
        return ast.parse("")


def _is_installed(file: Path) -> bool:
    return bool({"site-packages", "dist-packages"} & {*file.parts}) or file.is_relative_to(sysconfig.get_path("stdlib"))


def _hash(parts: Iterable[bytes]) -> str:
    return hashlib.sha256(b"\0".join(parts)).hexdigest()[:12]


def _commit(folder: Path) -> str | None:
    try:
        answer = subprocess.run(["git", "rev-parse", "HEAD"], cwd=folder, capture_output=True, text=True, check=True)
    except (OSError, subprocess.CalledProcessError):  # There is no git, or no repository.
        return None
    return answer.stdout.strip()
