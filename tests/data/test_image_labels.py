"""Tables of images and their labels."""

import pytest
from pictures import class_folders

from meta_exp.base.errors import UsageError
from meta_exp.data import Folder
from meta_exp.data.images.labels import image_paths, list_images

CLEAN = "path,label,split\na/0.png,007,train\na/1.png,NA,val\nb/0.png,größe,test\n"


def listed(folder, text, encoding="utf-8"):
    (folder / "labels.csv").write_bytes(text.encode(encoding))
    return list_images(folder / "labels.csv")


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        "sep=;\n" + CLEAN.replace(",", ";"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", " , "),
        CLEAN.replace("path,label,split", "File Name,LABEL,Split").replace("val", "Validation"),
        "My photos, by path and label,,\n,,\n" + CLEAN.replace("\n", ",,\n,,\n\n"),
        CLEAN.replace("/", "\\"),
        CLEAN + CLEAN,
        "My photos\n" + CLEAN.replace(",", ", "),
        CLEAN.replace("path,label", '"#file.name","Label:"'),
        'note,split,label,path\n"two\nlines",train,"007",./a/0.png\n,val,NA,a/1.png\n"x, y",test,größe,b/0.png',
    ],
)
def test_a_file_reads_like_the_clean_one(tmp_path, text):
    listing = listed(tmp_path, text)
    expected = {"007": "a/0.png", "NA": "a/1.png", "größe": "b/0.png"}
    assert listing.files == {label: [str(tmp_path / path)] for label, path in expected.items()}
    assert listing.splits == {"train": {"007"}, "val": {"NA"}, "test": {"größe"}}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN.partition("\n")[2], "no header"),
        ("path,label\n", "no rows"),
        ("path,label\na.png,red fox\nb.png,red\u00a0fox\n", "look the same"),
        ("path,label\na.png,caf\u00e9\nb.png,cafe\u0301\n", "look the same"),
        ("file,image,label\na,b,c\n", '"file", "image" could each be meant. Set dataset.image'),
        (CLEAN + "c.png,,test\n", 'row 5, column "label": the cell is empty'),
        (CLEAN + "d.png,x,spare\n", "row 5, .*'spare' isn't a split"),
        (CLEAN + "a/0.png,7,train\n", "row 2 and row 5 give a/0.png two labels"),
        ("path,label\na.png,cat, black\n", "row 2, has more cells"),
        ('path,label\na.png,"cat\nb.png,dog\n', "line 2, has a quote that isn't closed"),
    ],
)
def test_what_is_ambiguous_is_named(tmp_path, text, message):
    with pytest.raises(UsageError, match=message):
        listed(tmp_path, text)


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_other_encodings_are_refused(tmp_path, encoding):
    with pytest.raises(UsageError, match="isn't UTF-8"):
        listed(tmp_path, CLEAN, encoding)


def test_a_table_gives_the_same_data_as_its_folders(tmp_path):
    root = class_folders(tmp_path, 6)
    listed(root, "path,label\n" + "".join(f"{f.relative_to(root)},{f.parent.name}\n" for f in root.rglob("*.png")))
    table, folders = Folder(str(root / "labels.csv")), Folder(str(root))
    assert table.class_names() == folders.class_names()
    assert table.images.equal(folders.images)


def test_no_names_give_no_paths(tmp_path):
    assert image_paths(tmp_path / "labels.csv", [], None, []) == []
