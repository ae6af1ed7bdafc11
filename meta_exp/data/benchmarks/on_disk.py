"""Finding a user's copy of a colour benchmark, and checking that it is the standard one."""

from pathlib import Path

from meta_exp.base import findings
from meta_exp.data.images.tasks import ImageTasks
from meta_exp.data.listing import SPLITS


def find_benchmark(data_dir: str, *names: str) -> list[Path]:
    """Where a benchmark may be: under one of its `names`, in any case and with any dashes, or in `data_dir` itself."""
    root = Path(data_dir)
    children = sorted(root.iterdir()) if root.is_dir() else []
    named = [path for name in names for path in children if "".join(filter(str.isalnum, path.name.lower())) == name]
    return [path for path in (*named, root) if path.is_dir()]


def report_unless_standard(tasks: ImageTasks, benchmark: str) -> None:
    """Both colour benchmarks have 64, 16 and 20 classes of 600 images."""
    counts = [[tasks.store.counts[name] for name in tasks.splits[split]] for split in SPLITS]
    if counts != [[600] * n for n in (64, 16, 20)]:
        findings.report(
            findings.Kind.UNUSUAL_DATA,
            f"{benchmark} has 64, 16 and 20 classes of 600 images, and this copy differs. "
            "Don't compare its scores with published ones.",
        )
