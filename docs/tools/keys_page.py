"""Writes docs/keys.md from meta_exp/config/keys.py and the defaults in conf/."""

import inspect
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import yaml

from meta_exp.config.compose import CONF
from meta_exp.config.keys import ALWAYS, FILLED_IN, GROUPS, IN_TEST, KEYS, NESTED_KEYS, NEVER, ON_RESUME, Key, Settings

PAGE = Path(__file__).parents[1] / "keys.md"
CHANGES = {NEVER: "", ON_RESUME: "resume", IN_TEST: "test", ALWAYS: "resume, test"}
TYPES = {"boolean": "`true`, `false`", "null": "`null`", "string": "text", "array": "a list", "object": "a mapping"}
BOUNDS = {"minimum": "≥", "exclusiveMinimum": ">", "maximum": "≤", "exclusiveMaximum": "<"}
INTRODUCTION = """# Config keys

<!-- Written by docs/tools/keys_page.py. Edit meta_exp/config/keys.py or conf/, and run that script. -->

These are the keys of `meta-train`. A data set or a [recipe](config.md#recipes) often replaces a default that is shown
here, so add `--explain KEY` to a command to see the value that it would use.

A key's **role** says how a sweep treats runs that differ in it. Runs that differ in a *problem* key belong to
different [cells](terms.md#sweeps). Runs that differ in a *training* key are rival settings. An *incidental* key leaves
the setting the same. **May change in** says whether a [resume or a later test](config.md#resuming-and-testing) may
override the key.
"""


def render_page() -> str:
    defaults, schemas = read_yaml(CONF / "config.yaml"), Settings.model_json_schema()["properties"]
    parts = [INTRODUCTION, "## Groups\n", "Pick an option as `GROUP=OPTION`. The default is in bold.\n", groups_table()]
    for heading, names in sections().items():
        rows = [(name, as_code(defaults[name]), allowed(schemas[name])) for name in names]
        cells = [
            (f"`{name}`", KEYS[name].meaning, default, values, *rules(KEYS[name])) for name, default, values in rows
        ]
        parts += [f"## {heading}\n", table(("key", "meaning", "default", "values", "role", "may change in"), cells)]
    nested = [(f"`{name}`", key.meaning, *rules(key)) for name, key in NESTED_KEYS.items() if "choices." not in name]
    parts += [
        "## Keys inside a group\n",
        "A key inside a group follows the rules in the row that ends in `.*`, unless it has a row of its own.\n",
        table(
            ("key", "meaning", "role", "may change in"),
            [*((f"`{name}.*`", KEYS[name].meaning, *rules(KEYS[name])) for name in GROUPS if name in KEYS), *nested],
        ),
    ]
    for group, page in {"algorithm": "algorithms", "learner": "learners", "dataset": "data"}.items():
        note = f"Override one as `{group}.KEY=VALUE`. The [reference](reference/{page}.md) says what each means.\n"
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


def allowed(schema: dict[str, Any]) -> str:
    if forms := schema.get("anyOf") or schema.get("oneOf"):
        return ", ".join(map(allowed, forms))
    if "enum" in schema:
        return ", ".join(map(as_code, schema["enum"]))
    bounds = " and ".join(f"{sign} {schema[name]:,}" for name, sign in BOUNDS.items() if name in schema)
    return TYPES.get(schema["type"]) or f"{schema['type']} {bounds}".strip()


def rules(key: Key) -> tuple[str, str]:
    return key.role.name.lower(), CHANGES[key.may_change]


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
