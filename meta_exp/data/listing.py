"""Which images or arrays a folder holds, and the class and split of each. Nothing is decoded here."""

import os
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from meta_exp.base.errors import UsageError
from meta_exp.base.names import name_some
from meta_exp.base.ranges import Split
from meta_exp.data.hashes import hash_bytes

SPLITS: tuple[Split, ...] = ("train", "val", "test")
PLAIN_SPLIT_NAMES: dict[str, Split] = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
}
SPLIT_NAMES: dict[str, Split] = {
    **PLAIN_SPLIT_NAMES,
    **dict.fromkeys(("dev", "eval", "evaluation"), "val"),
    "base": "train",
    "novel": "test",
}
FILLER = r"(?:meta|data|sets?|splits?|images?|imgs?|class(?:es)?|\d|[\W_])*+"  # as in "train_set" and "val2017"
SPLIT_NAME = re.compile(rf"{FILLER}({'|'.join(SPLIT_NAMES)}){FILLER}")
KEEP_LABELS = "To train on a table's or texts' labels and groups as they are written, add dataset.exact_labels=true."
HIDDEN = (".", "__MACOSX", "@eaDir", "$RECYCLE.BIN")  # how such names start
MAX_FILES = 10_000_000


class Embedded(str):
    """An image file inside a data set. It goes wherever a path goes, and its text names it in messages."""

    load: Callable[[], bytes]
    hash: int  # of its bytes, which have no date to tell a cache that they have changed
    is_original: bool  # If not, it was written from decoded pixels, and its format says nothing of what they have lost.

    @classmethod
    def of(
        cls, name: str, row: int, n_rows: int, load: Callable[[], bytes], contents: bytes, is_original: bool = True
    ) -> Self:
        file = cls(f"{name}[{row:0{len(str(n_rows))}}]")  # With the zeros, the names sort as the rows do.
        file.load, file.hash, file.is_original = load, hash_bytes(contents), is_original
        return file


@dataclass
class Listing:
    """Files are plain strings: a Path for each of a million takes seconds to make."""

    files: dict[str, list[str]] = field(default_factory=dict)  # by class
    splits: dict[Split, set[str]] = field(default_factory=dict)  # the given ones, which may share classes
    notes: list[str] = field(default_factory=list)  # what was left out

    def add(self, name: str, files: Iterable[str], split: Split | None = None) -> None:
        self.files.setdefault(name, []).extend(files)
        if split:
            self.splits.setdefault(split, set()).add(name)

    def without(self, names: set[str]) -> "Listing":
        files = {name: each for name, each in self.files.items() if name not in names}
        return Listing(files, {split: each - names for split, each in self.splits.items()}, self.notes)

    def names_and_splits(self) -> tuple[list[str], list[Split] | None]:
        """For `divide`: each class once for each split that has it."""
        if not self.splits:
            return list(self.files), None
        pairs = [(name, split) for split, names in self.splits.items() for name in names]
        return [name for name, _ in pairs], [split for _, split in pairs]


def list_folder(root: Path, suffixes: tuple[str, ...], plain_names: bool = False) -> Listing:
    """Class folders, or train, val and test folders of them. A nested class is named by its path, as in `dogs/pug`.

    With `plain_names`, only those in `PLAIN_SPLIT_NAMES` are recognised as splits.
    """
    folders, notes = find_files(root, suffixes)
    if loose := folders.pop((), None):
        if not folders:
            raise UsageError(
                f"{root} holds {_kind(suffixes)}, but no class folders. Put each class in a folder of its own."
            )
        notes.append(f"Left out, as in no class folder: {name_some(loose, 3)}")
    # A folder that holds only images is a class, even if it is called "train", as one of CIFAR-100's is.
    parents = {parts[0] for parts in folders if len(parts) > 1}
    named = {top: PLAIN_SPLIT_NAMES.get(top.lower()) if plain_names else split_named(top) for top, *_ in folders}
    if not plain_names and len(parents) > 1 and len({_without_split(top) for top in parents}) == 1:
        named |= {top: _split_within(top) for top in parents}  # as in cars_train and cars_test
    tops = {top: split for top in parents if (split := named[top])}
    has_splits = len(tops) > 1 or (tops and all(named.values()))
    listing, outside = Listing(notes=notes), []
    for parts, files in folders.items():
        if not has_splits:
            listing.add(_class_name(parts), files)
        elif parts[0] in tops and len(parts) > 1:
            listing.add(_class_name(parts[1:]), files, tops[parts[0]])
        else:
            outside += files
    if not has_splits:
        notes += _check_nesting(root, list(folders), plain_names)
    if outside:
        notes.append(f"Left out, as in no class folder of {', '.join(sorted(tops))}: {name_some(outside, 3)}")
    if mixed := sorted({name.rpartition("/")[0] for name in listing.files} & {*listing.files}):
        notes.append(f"These classes have folders inside them, which are separate classes: {name_some(mixed)}")
    return listing


def _check_nesting(root: Path, classes: list[tuple[str, ...]], plain_names: bool) -> list[str]:
    """Split folders that were taken for parts of class names would put one class on both sides."""
    repeated = sorted(name for name, n in Counter(parts[-1] for parts in classes).items() if n > 1)
    parents = {parts[:end] for parts in classes for end in range(1, len(parts))}
    splits = {parts for parts in parents if parts[-1].lower() in PLAIN_SPLIT_NAMES}
    # Names such as "base" and "test_tubes" may well be those of classes, so one alone is no sign.
    likely = {parts for parts in parents if (_split_within if repeated else split_named)(parts[-1])}
    if not plain_names and len({_split_within(parts[-1]) for parts in likely}) > 1:
        splits |= likely
    if len(splits) > 1 or (splits and repeated):
        raise UsageError(
            f"{root} seems to be divided into splits, at {name_some(sorted(map('/'.join, splits)), 3)}. "
            "Name the folder that holds them directly, and call them train, val and test."
        )
    return [f"Folders of one name in different places are separate classes: {name_some(repeated)}"] if repeated else []


def find_files(root: Path, suffixes: tuple[str, ...]) -> tuple[dict[tuple[str, ...], list[str]], list[str]]:
    """The files of each folder under `root`, by the parts of its path, and a note on the other files."""
    if not root.is_dir():
        raise UsageError(f"{root} isn't a folder.")
    folders: dict[tuple[str, ...], list[str]] = {}
    others: Counter[str] = Counter()
    pending: list[tuple[Path, tuple[str, ...], set[Path]]] = [(root, (), set())]
    n_entries, empty = 0, []
    while pending:
        folder, parts, above = pending.pop()
        if (real := folder.resolve()) in above:  # a link back up
            continue
        if not (entries := visible_entries(folder)) and parts:
            empty.append("/".join(parts))
        for entry in entries:
            if (n_entries := n_entries + 1) > MAX_FILES:
                raise UsageError(f"{root} holds more than {MAX_FILES:,} files. Name a folder further down.")
            if entry.is_dir():
                pending.append((Path(entry.path), (*parts, entry.name), above | {real}))
            elif entry.name.lower().endswith(suffixes) and (entry.is_file() or entry.is_symlink()):
                folders.setdefault(parts, []).append(entry.path)
            else:
                others[Path(entry.name).suffix.lower() or "no extension"] += 1
    kinds = name_some([f"{kind} ({n:,})" for kind, n in sorted(others.items())])
    notes = [f"Left out, as not {_kind(suffixes)}: {kinds}"] if others else []
    notes += [f"Left out, as empty folders: {name_some(sorted(empty))}"] if empty else []
    if not folders:
        raise UsageError(" ".join([f"{root} holds no {_kind(suffixes)} ({' '.join(suffixes)}).", *notes]))
    return {parts: sorted(folders[parts]) for parts in sorted(folders)}, notes


def split_named(name: str) -> Split | None:
    """The split that a name such as "Training", "dev" or "test_set" stands for, if any."""
    return SPLIT_NAMES[match[1]] if (match := SPLIT_NAME.fullmatch(name.lower())) else None


def _kind(suffixes: tuple[str, ...]) -> str:
    return "arrays" if ".npy" in suffixes else "images"


def _words(name: str) -> list[str]:
    return [word.lower() for word in re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|.", name)]


def _split_within(name: str) -> Split | None:
    return split_named(name) or next(filter(None, map(split_named, _words(name))), None)


def _without_split(name: str) -> tuple[str, ...]:
    return tuple(word for word in _words(name) if not split_named(word))


def as_seen(label: str) -> str:
    """A key that is equal for labels that differ only in the kind of space, or in how an accent is encoded."""
    return " ".join(unicodedata.normalize("NFC", label).split())


def clashes(labels: Iterable[str], key: Callable[[str], str]) -> list[list[str]]:
    """The groups of labels that have the same `key`."""
    groups: dict[str, list[str]] = {}
    for label in sorted(labels):
        groups.setdefault(key(label), []).append(label)
    return [group for group in groups.values() if len(group) > 1]


def _class_name(parts: tuple[str, ...]) -> str:
    return "/".join(parts).encode(errors="backslashreplace").decode()


def visible_entries(folder: Path) -> list[os.DirEntry[str]]:
    try:
        with os.scandir(folder) as entries:
            return [entry for entry in entries if not entry.name.startswith(HIDDEN)]
    except OSError as error:
        raise UsageError(f"{folder} can't be opened ({error.strerror}). Allow reading it, or move it.") from error
