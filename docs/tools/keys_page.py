"""Writes docs/keys.md from meta_exp/config/keys.py and the defaults in conf/."""

import inspect
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import yaml

from meta_exp.config import CONF
from meta_exp.config.keys import ALWAYS, FILLED_IN, GROUPS, IN_TEST, KEYS, NESTED_KEYS, NEVER, ON_RESUME, Key, Settings

PAGE = Path(__file__).parents[1] / "keys.md"
CHANGES = {NEVER: [], ON_RESUME: ["resume"], IN_TEST: ["test"], ALWAYS: ["resume", "test"]}
INTRODUCTION = """# Config keys

<!-- Written by docs/tools/keys_page.py. Edit meta_exp/config/keys.py or conf/, and run that script. -->

These are the keys of `meta-train`. A data set or a [recipe](config.md#recipes) often replaces a default that is shown
here, so add `--explain KEY` to a command to see the value that it would use.

The last column has the key's role in a sweep. A *problem* key makes [cells](terms.md#sweeps), a *training* key makes
rival settings, and an *incidental* key leaves the setting the same. *Resume* and *test* mark the keys that
[those commands](config.md#resuming-and-testing) may change.
"""


def render_page() -> str:
    defaults, schemas = read_yaml(CONF / "config.yaml"), Settings.model_json_schema()["properties"]
    parts = [INTRODUCTION, "## Groups\n", "Pick an option as `GROUP=OPTION`. The default is in bold.\n", groups_table()]
    for heading, names in sections().items():
        rows = [
            (f"`{name}`", KEYS[name].meaning, values(defaults[name], schemas[name]), rules(KEYS[name]))
            for name in names
        ]
        parts += [f"## {heading}\n", table(("key", "meaning", "default", "role"), rows)]
    by_rules: dict[str, list[str]] = {}
    for name, key in KEYS.items():
        if name in GROUPS or (name in NESTED_KEYS and not name.startswith("choices.")):
            by_rules.setdefault(rules(key), []).append(f"`{name}.*`" if name in GROUPS else f"`{name}`")
    parts += [
        "## Keys inside a group\n",
        "A key that isn't listed follows its group's `.*`. A test may also change a method's "
        "[`test_keys`](adding-a-method.md#keys-that-a-test-may-change).\n",
        table(("keys", "role"), [(", ".join(names), rule) for rule, names in by_rules.items()]),
    ]
    for group, page in {"algorithm": "algorithms", "learner": "learners", "dataset": "data"}.items():
        note = f"Override one as `{group}.KEY=VALUE`. The [reference](reference/{page}.md) links to what each means.\n"
        parts += [f"## Defaults of each {group}\n", note, arguments_table(group)]
    return "\n".join(parts)


def sections() -> dict[str, list[str]]:
    """The fields of `Settings`, under the comments that divide them."""
    _, *parts = re.split(r"^    # (.*)\.$", inspect.getsource(Settings), flags=re.MULTILINE)
    names = [re.findall(r"^    (\w+): ", part, re.MULTILINE) for part in parts[1::2]]
    ungrouped = [
        name for name in Settings.model_fields if not any(name in each for each in (*names, GROUPS, FILLED_IN))
    ]
    return dict(zip(parts[::2], [ungrouped + names[0], *names[1:]], strict=True))


def groups_table() -> str:
    entries = [entry for entry in read_yaml(CONF / "config.yaml")["defaults"] if isinstance(entry, dict)]
    chosen = {group: option for entry in entries for group, option in entry.items()}
    rows = []
    for group in GROUPS:
        names = [f"**`{file.stem}`**" if file.stem == chosen[group] else f"`{file.stem}`" for file in options(group)]
        rows.append((f"`{group}`", KEYS[f"choices.{group}"].meaning, ", ".join(names)))
    return table(("group", "meaning", "options"), rows)


def arguments_table(group: str) -> str:
    rows = []
    for file in options(group):
        content = read_yaml(file)
        is_global = file.read_text(encoding="utf-8").startswith("# @package _global_")
        arguments = content.get(group, {}) if is_global else content
        pairs = [
            f"`{name}={as_text(value)}`" for name, value in arguments.items() if name not in ("_target_", "defaults")
        ]
        if pairs:
            rows.append((f"`{file.stem}`", ", ".join(pairs)))
    return table((f"`{group}`", "keys and their defaults"), rows)


def values(default: Any, schema: dict[str, Any]) -> str:
    """The default, and the other choices if there is a list of them. An error message gives a number's range."""
    choices = [choice for form in (schema, *schema.get("oneOf", ())) for choice in form.get("enum", ())]
    others = [as_code(choice) for choice in choices if choice != default]
    return as_code(default) + (f" (or {', '.join(others)})" if others else "")


def rules(key: Key) -> str:
    return ", ".join([key.role.name.lower(), *CHANGES[key.may_change]])


def options(group: str) -> list[Path]:
    return sorted((CONF / group).glob("*.yaml"))


def read_yaml(file: Path) -> dict[str, Any]:
    """Every value stays the text that the file has, which is also what a user would type."""
    return yaml.load(file.read_text(encoding="utf-8"), yaml.BaseLoader)


def as_text(value: Any) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f"{name}: {as_text(each)}" for name, each in value.items()) + "}"
    return f"[{','.join(map(as_text, value))}]" if isinstance(value, list) else value


def as_code(value: Any) -> str:
    return re.sub(r"^`\$\{(\w+)\}`$", r"follows `\1`", f"`{as_text(value)}`")


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    # Markdown would read the underscores of `_target_` as emphasis.
    lines = ["| " + " | ".join(row).replace("._target_=", r".\_target\_=") + " |" for row in (header, *rows)]
    return "\n".join([lines[0], "|---" * len(header) + "|", *lines[1:], ""])


if __name__ == "__main__":
    PAGE.write_text(render_page(), encoding="utf-8")
