"""`--groups` and `--test-set` give the splits that the same values give in Python."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import scipy.io

from cvxmetric.validation.accuracy import evaluation

OBJECTS = np.arange(30) // 2
TESTED = np.arange(30) % 5 == 1
NAMES = [f"s{k}" for k in range(30)]
SHUFFLED = np.random.default_rng(0).permutation(30)


@pytest.fixture
def evaluated(run, monkeypatch):
    """The data set and the arguments that the command passes on, and the result."""
    calls, evaluate = [], evaluation.evaluate

    def spy(data, methods, **options):
        calls.append((data, options, evaluate(data, ["Euclidean"], **options)))
        return calls[-1][-1]

    def command(arguments):
        status, _, error = run(f"evaluate {arguments} --no-rivals --no-each-view")
        assert status == 0, error
        return calls[-1]

    monkeypatch.setattr(evaluation, "evaluate", spy)
    return command


@pytest.fixture(autouse=True)
def files(run, X):
    y = OBJECTS % 3
    sides = np.where(TESTED, "Test", "train")
    np.savez("plain.npz", view0=X, y=y)
    np.savez("all.npz", view0=X, y=y, object=OBJECTS, held=TESTED)
    scipy.io.savemat("all.mat", {"X": X, "gt": y, "object": OBJECTS, "held": 1.0 * TESTED})
    np.save("objects.npy", OBJECTS)
    np.savetxt("objects.txt", OBJECTS, "%d")
    np.savetxt("row.csv", OBJECTS[None], "%d", ",")
    np.savetxt("sides.txt", sides, "%s")
    np.savetxt("headed.txt", ["side", *sides], "%s")
    features = pd.DataFrame(X, pd.Index(NAMES, name="id")).add_prefix("f")
    more = pd.DataFrame({"object": OBJECTS, "held": sides}, features.index)
    features.join(more).assign(label=y).to_csv("all.csv")
    features.assign(label=y).to_csv("plain.csv")
    more.iloc[SHUFFLED].to_csv("shuffled.csv", sep=";")
    for folder in "apart", "beside", "inside", "alone":
        Path(folder).mkdir()
        features.to_csv(f"{folder}/view.csv")
        features[[]].assign(label=y).to_csv(f"{folder}/labels.csv")
    more.iloc[SHUFFLED].to_csv("apart/info.csv")
    more.assign(label=y).to_csv("beside/labels.csv")
    features.join(more).iloc[SHUFFLED].to_csv("inside/view.csv")
    more[["object"]].iloc[SHUFFLED].to_csv("alone/objects.csv")
    features.assign(label=y, object=OBJECTS).set_axis(range(30)).rename_axis("t").to_csv("t.csv")


@pytest.mark.parametrize(
    "arguments",
    [
        "all.npz --groups object",
        "all.mat --groups object",
        "all.csv --groups Object",
        "plain.npz --groups objects.npy",
        "plain.npz --groups objects.txt",
        "plain.npz --groups row.csv",
        "plain.npz --groups all.mat:object",
        "plain.csv --groups shuffled.csv:object",
        "apart --groups info.csv:object",
        "beside --groups labels.csv:object",
        "inside --groups view.csv:object",
        "alone --groups objects",
        "alone --groups alone/objects.csv",
    ],
)
def test_groups_are_read_in_the_samples_order_and_are_no_feature(evaluated, X, arguments):
    data, options, result = evaluated(arguments)
    assert pytest.approx(X) == data.X
    assert options["groups"].tolist() == OBJECTS.tolist()
    for split in result.protocol.splits:
        assert len(set(OBJECTS[split.test])) == 3
        assert not set(OBJECTS[split.test]) & set(OBJECTS[split.train])


@pytest.mark.parametrize(
    "arguments",
    [
        "all.npz --test-set held",
        "all.mat --test-set held",
        "all.csv --test-set held --ignore object",
        "plain.npz --test-set sides.txt",
        "plain.npz --test-set headed.txt",
        "apart --test-set info.csv:held --views view",
    ],
)
def test_a_fixed_split(evaluated, X, arguments):
    data, _, result = evaluated(arguments)
    (split,) = result.protocol.splits
    assert pytest.approx(X) == data.X
    assert split.test.tolist() == np.flatnonzero(TESTED).tolist()
    assert split.train.tolist() == np.flatnonzero(~TESTED).tolist()


def test_each_group_is_left_out_in_turn(evaluated):
    *_, result = evaluated("all.npz --groups object --cv LeaveOneGroupOut")
    assert [s.test.tolist() for s in result.protocol.splits] == [
        [k, k + 1] for k in range(0, 30, 2)
    ]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("all.npz --groups thing", "no variable 'thing'"),
        ("all.csv --groups thing", "no column 'thing'"),
        ("all.npz --groups absent.txt", "no file 'absent.txt'"),
        ("apart --groups object", "give FILE or FILE:COLUMN"),
        ("plain.csv --groups shuffled.csv", "name one, as in shuffled.csv:NAME"),
        ("plain.csv --groups other.csv", "lacks samples of plain.csv: 's0'"),
        ("plain.npz --groups all.npz:view0", "not one-hot"),
        ("plain.npz --groups short.txt", "29 values for 30 samples"),
        ("plain.npz --groups long.txt", "31 values for 30 samples"),
        ("all.npz --test-set object", "not by '2', '3', '4'"),
        ("all.npz --test-set held --cv 3", "not both"),
        ("all.npz --test-set held --splits 3", "leave out splits"),
        ("all.npz --test-set held --groups object", "a group is in both"),
        ("plain.npz --groups objects.txt --csv objects.txt", "it is the data"),
        ("t.csv --groups object", "only counts the rows"),
    ],
)
def test_a_source_that_cannot_serve_gets_one_line(run, arguments, cause):
    np.savetxt("short.txt", OBJECTS[1:], "%d")
    np.savetxt("long.txt", [0, *OBJECTS], "%d")
    pd.DataFrame({"id": ["x", *NAMES[1:]], "object": OBJECTS}).to_csv("other.csv", index=False)
    status, out, error = run(f"evaluate {arguments}")
    assert (status, out, len(error.splitlines())) == (2, "", 1)
    assert cause in error
