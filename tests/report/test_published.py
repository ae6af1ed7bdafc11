from meta_exp.report.published import find_published

MAML = {"choices.algorithm": "maml", "choices.dataset": "omniglot", "n_way": 5, "k_shot": 1}


def test_departures_from_the_protocol_are_listed():
    paper = find_published(MAML | {"dataset.split": "alphabets", "steps": 2000, "learner.width": 64})
    assert (paper.figure, paper.source) == ("98.7 ± 0.4", "Finn, Abbeel and Levine, 2017")
    assert paper.differences == [("dataset.split", "alphabets", "characters"), ("steps", "2000", "60000")]
    assert paper.other_problem == ["dataset.split"]


def test_a_null_key_is_compared_by_the_value_it_takes():
    config = MAML | {"algorithm.inner_steps": 1, "algorithm.test_inner_steps": None}
    assert find_published(config).differences == [("algorithm.test_inner_steps", "1", "3")]


def test_the_figure_follows_the_variant():
    reptile = MAML | {"choices.algorithm": "reptile"}
    assert find_published(reptile | {"query_norm": "batch"}).figure == "97.68"
    assert find_published(reptile | {"query_norm": "support"}).figure == "95.39"
    assert find_published(MAML | {"choices.learner": "omniglot_mlp"}).figure == "89.7 ± 1.1"
    sinusoid = MAML | {"choices.dataset": "sinusoid", "n_way": None, "k_shot": 5}
    assert find_published(sinusoid | {"algorithm.test_inner_steps": 5}).figure == "0.38"


def test_no_figure_is_borrowed_from_a_neighbour():
    for change in (
        {"k_shot": 2},
        {"n_way": 10},
        {"choices.algorithm": "lstm"},
        {"choices.dataset": "glyphs"},
    ):
        assert find_published(MAML | change) is None
