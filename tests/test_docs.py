"""The manual's examples run, its commands use real keys, and its generated pages are current.

`make docs` checks the links.
"""

import re
import runpy
import shlex
import shutil
import sys
from functools import cache
from pathlib import Path
from unittest.mock import MagicMock

import pytest
from omegaconf import OmegaConf
from pictures import class_folders
from report.made_up_runs import write_run
from toys import SINUSOID, TINY, random_episodes, read_results

from meta_exp import algorithms, predict, train
from meta_exp.base.errors import UsageError
from meta_exp.config.build import check_arguments
from meta_exp.config.command import Command
from meta_exp.config.compose import composer, parse_overrides, resolve
from meta_exp.config.keys import IN_TEST, KEYS, ON_RESUME, find_key
from meta_exp.config.settings import check_settings
from meta_exp.engines.eager import VmapEngine
from meta_exp.inference.options import parse_options
from meta_exp.learners import Conv4
from meta_exp.report import cli
from meta_exp.runs.folder import RunFolder
from meta_exp.sweeps.grid import assignments, expand_grid

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[1]
PAGES = ["../README.md", *sorted(path.relative_to(ROOT / "docs").as_posix() for path in ROOT.glob("docs/**/*.md"))]
BRIEF = [*TINY, "logger=none", "engine=loop"]
PROGRAMS = ("meta-train", "meta-predict", "meta-report")


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / "docs" / page).read_text(encoding="utf-8"), re.DOTALL)


def commands(page):
    """The words of each of our commands, even if it follows `time`, `&&` or `ssh`."""
    for line in "".join(blocks(page, "bash")).replace("\\\n", "").splitlines():
        for part in line.split(" && "):
            words = shlex.split(part, comments=True)
            if starts := [index for index, word in enumerate(words) if word in PROGRAMS]:
                yield words[starts[0] :]


def command(page, containing):
    return next(words[1:] for words in commands(page) if containing in " ".join(words))


def write_files(page):
    """Save each block that names its file, in its opening comment or just before it as "`examples/NAME`:"."""
    text = (ROOT / "docs" / page).read_text(encoding="utf-8")
    for before, block in re.findall(r"(?:`(examples/\S+)`:\n\n)?```(?:python|yaml)\n(.*?)```", text, re.DOTALL):
        comment = re.match(r"(?:# @package .*\n)?# ([\w/]+\.(?:py|yaml))\b", block)
        if name := before or (comment and comment[1]):
            Path(name).parent.mkdir(parents=True, exist_ok=True)
            Path(name).write_text(block, encoding="utf-8")


def run_page(page, replacing=None):
    """Run the page's Python blocks in order, and return the names that they define."""
    names = {}
    for code in blocks(page, "python"):
        for old, new in (replacing or {}).items():
            code = code.replace(old, new)
        exec(code, names)
    return names


@pytest.fixture(autouse=True)
def in_a_users_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [*sys.path, str(tmp_path)])
    shutil.copytree(ROOT / "examples", "examples")


@cache
def composed(config_dir, *words):
    """Composing is what these checks spend their time on, and many commands share a config."""
    with composer("config", config_dir) as configs:
        return configs.compose(words)


TEST_KEYS = {key for name in algorithms.__all__ for key in getattr(algorithms, name).test_keys}


def refuse_changes(words, when):
    for each in parse_overrides(words):
        key = KEYS.get(f"choices.{each.key_or_group}") or find_key(each.key_or_group)
        is_declared = when == IN_TEST and each.key_or_group.removeprefix("algorithm.") in TEST_KEYS
        if not (each.is_hydra_override() or is_declared or (key and when in key.may_change)):
            raise UsageError(f"A stored run can't change {each.key_or_group}.")


def check_training(arguments):
    """Compose what `meta-train` would run, and check its keys and values. Of a sweep, check each value once."""
    typed = Command.as_typed(arguments.overrides, arguments.config_dir, multirun=arguments.multirun)
    words, folder = typed.overrides, typed.config_dir
    if typed.value("resume") not in (None, "auto") or typed.names("checkpoint"):
        refuse_changes(words, ON_RESUME if typed.names("resume") else IN_TEST)
        # There is no stored run here, so a path to data is checked on a data set that takes one.
        words = ["dataset=table", *words] if typed.names("dataset.path") and not typed.names("dataset") else words
    with composer("config", folder) as configs:  # This also puts the user's folder on the import path.
        if arguments.multirun:
            points = expand_grid(
                configs, words, lambda choices: OmegaConf.to_container(composed(folder, *choices))
            ).points
        elif typed.names("sweeper") or typed.names("launcher") or "ablate_" in (typed.value("experiment") or ""):
            values = [assignments(each, is_search=True) for each in parse_overrides(words)]  # These imply -m.
            points = [[each[end] for each in values] for end in (0, -1)]
        else:
            points = [words]
    unchecked = {word for point in points for word in point}
    while True:
        point = max(points, key=lambda each: len(unchecked.intersection(each)))
        config = resolve(composed(folder, *point))
        check_settings(config)
        check_arguments(config)
        if not (unchecked := unchecked.difference(point)):
            return 0


def check(words, monkeypatch):
    """Give a command to its program's own parser, and stop before any work."""
    program, *arguments = words
    if program == "meta-predict":
        return parse_options(arguments)
    if program == "meta-report":
        monkeypatch.setattr(cli, "_write", cli._check_targets)
        monkeypatch.setattr(cli, "_status", MagicMock())
        monkeypatch.setattr(cli, "LiveServer", MagicMock())
        return cli.main(arguments)
    monkeypatch.setattr("meta_exp.commands.launch.launch", check_training)
    monkeypatch.setattr(sys, "argv", words)
    with pytest.raises(SystemExit) as stop:
        train.main()
    if stop.value.code:
        raise UsageError(f"meta-train refused {shlex.join(arguments)}")


@pytest.mark.parametrize("page", [page for page in PAGES if any(commands(page))])
def test_each_command_has_real_keys_and_values(page, monkeypatch):
    write_files(page)
    for words in dict.fromkeys(map(tuple, commands(page))):
        check(list(words), monkeypatch)


@pytest.mark.parametrize(
    "line",
    [
        "meta-train step=3",
        "meta-train -m algorithm.inner_lr=0.1,-1,0.4",
        "meta-train resume=RUN meta_lr=0.1",
        "meta-predict checkpoint=run support=a queries=b",
        "meta-report outputs --live",
    ],
)
def test_a_wrong_command_would_be_noticed(line, monkeypatch):
    with pytest.raises((UsageError, SystemExit)):
        check(line.split(), monkeypatch)


# The tests below run these pages' Python themselves, because it needs files or its results can be checked.
CHECKED_BELOW = ("../README.md", "lightning.md", "python.md", "tutorial.md")


@pytest.mark.parametrize("page", [page for page in PAGES if page not in CHECKED_BELOW and blocks(page, "python")])
def test_each_other_python_block_runs(page, monkeypatch):
    if page == "predicting.md":  # tests/predict/test_command.py runs the first block on a real export.
        assert len(blocks(page, "python")) == 1
    else:
        monkeypatch.syspath_prepend("examples/my_method")
        assert run_page(page).keys() > {"__builtins__"}


@pytest.mark.parametrize(
    ("page", "module"),
    [
        ("learners.md", "my_net"),
        ("own-data.md", "my_tasks"),
        ("adding-a-method.md", "my_objective"),
        ("reinforcement-learning.md", "my_env"),
    ],
)
def test_a_users_file_plugs_in(meta_train, page, module):
    write_files(page)
    small = ["k_shot=2", "train_n_query=2", "dataset.workers=1"] if module == "my_env" else ["n_query=2"]
    assert meta_train(*command(page, module), *BRIEF, *small, "hydra.run.dir=run") == 0
    assert module in str(RunFolder(Path("run")).read_config())
    assert read_results("run")["test"]["diverged"] == 0


def test_a_users_method_trains_and_sweeps(meta_train):
    assert meta_train(*command("adding-a-method.md", " -m "), *SINUSOID, *BRIEF, "hydra.sweep.dir=sweep") == 0
    trials = {file.parent: read_results(file.parent) for file in Path("sweep").glob("*/results.json")}
    assert [trial["algorithm"] for trial in trials.values()] == ["momentum"] * 2
    (winner,) = [folder for folder, trial in trials.items() if trial["test"]]
    assert meta_train("stage=test", f"checkpoint={winner}", "trust=true", "hydra.run.dir=again") == 0
    assert read_results("again")["test"] == trials[winner]["test"]
    assert "--config-dir" in read_results("again")["command"]


def predicted(page, monkeypatch):
    monkeypatch.setattr(sys, "argv", next(words for words in commands(page) if words[0] == "meta-predict"))
    predict.main()
    return [line.split(",") for line in Path("predictions.csv").read_text().splitlines()[1:]]


def test_from_folders_to_predictions_by_command_and_in_python(meta_train, monkeypatch):
    class_folders(Path("photos"), 15, 6)
    for folder in ("support", "query"):
        class_folders(Path(folder), 3, 2)
    assert meta_train(*command("own-data.md", "dataset.path=photos"), *BRIEF, "learner.width=4") == 0
    written = [row[1] for row in predicted("own-data.md", monkeypatch)]
    assert len(written) == 6
    names = run_page("python.md", {"300": "150"})
    assert names["labels"] == written
    assert names["losses"].mean() < 0.7 * names["episodes"].query.y.square().mean()  # The user's own loop learns.


def test_the_tutorials_sweep_is_plotted_and_its_table_leads_to_predictions(meta_train, monkeypatch):
    for rate in (0.001, 0.003):
        write_run(Path(f"outputs/sweep/{rate}"), config={"algorithm.inner_lr": rate})
    plt = run_page("tutorial.md")["plt"]
    assert [line.get_label() for line in plt.gca().lines] == ["maml inner_lr=0.001", "maml inner_lr=0.003"]
    plt.close()
    assert meta_train(*command("tutorial.md", "dataset=table"), *BRIEF) == 0
    assert read_results("outputs/shops")["baseline"]["name"] == "ridge with a shrunken residual"
    assert [row[0] for row in predicted("tutorial.md", monkeypatch)] == ["new shop"] * 3


def test_the_readmes_module_trains():
    assert run_page("../README.md", {"300": "2"})["module"].global_step == 2


def test_the_hessian_vector_product_is_what_fomaml_drops():
    assert runpy.run_path("examples/hessian_product.py")["hessian_times_v"].abs() > 0.1


def test_the_lightning_pages_examples_run():
    names = run_page("lightning.md", {'"steps=300"': ", ".join(map(repr, BRIEF)), "300": "100"})
    assert names["scores"]["test/mse"] < 4
    assert names["results"]["status"] == "finished"
    engine = VmapEngine(names["WatchedMAML"](Conv4((1, 8, 8), 3, width=2)).double())
    assert 1 / 3 < engine.meta_gradient(random_episodes(), "batch")[2] < 1
    assert engine.metric_names == ["confidence"]


def test_the_results_page_is_what_the_result_files_give(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    import results_page

    assert results_page.PAGE.read_text(encoding="utf-8") == results_page.render_page()
    assert results_page.LEDGER.read_text(encoding="utf-8") == results_page.render_ledger()


@pytest.mark.parametrize(
    ("label", "daggers"),
    [("TIM, balanced queries", [True, True]), ("BOIL", [True, False]), ("Reptile", [False, False])],
)
def test_the_ledger_marks_each_score_that_depends_on_other_queries(label, daggers):
    """TIM reads all the queries under either norm, BOIL only through batch norm, and this Reptile has no norm."""
    ledger = (ROOT / "benchmarks/results/README.md").read_text(encoding="utf-8")
    (line,) = (line for line in ledger.splitlines() if line.startswith(f"| {label} |") and "cifar_fs" in line)
    assert [cell.endswith("†") for cell in line.split(" | ")[1:3]] == daggers


def test_the_keys_page_is_what_the_definitions_give():
    script = runpy.run_path(str(ROOT / "docs/tools/keys_page.py"))
    assert script["PAGE"].read_text(encoding="utf-8") == script["render_page"](), "Run docs/tools/keys_page.py."
