"""Raw tables: the label, IDs, categories, Parquet and standardising, against scikit-learn."""

import csv
import json
import shutil
from pathlib import Path

import h5py
import numpy as np
import pyarrow
import pytest
from pyarrow import parquet
from scipy import sparse
from sklearn.datasets import dump_svmlight_file
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from support import assert_same_run, cli, error, shared_file
from test_readers import loaded, saved

import mpidec as md
from mpidec.analysis.errors import add_errors

ROWS = 60
_rng = np.random.default_rng(0)
AGE, INCOME = _rng.integers(18, 80, ROWS), (5e4 + 1e4 * _rng.standard_normal(ROWS)).round(2)
TOWN = np.sort(_rng.choice(["Aue", "Bad Ems", "Köln, Süd", "=cmd"], ROWS))  # so that each shard lacks some
SCORE = (AGE - 50) / 20 - (INCOME - 5e4) / 1e4 + (TOWN == "Aue") + _rng.standard_normal(ROWS)
BUYS = np.where(SCORE > 0, "yes", "no")
TABLE = {"ID": 1000 + 7 * np.arange(ROWS), "age": AGE, "Target": BUYS, "town": TOWN, "income": INCOME}
FEATURES = np.column_stack([AGE, OneHotEncoder(sparse_output=False).fit_transform(TOWN[:, None]), INCOME])
LOGISTIC = {"problem": "logistic:l2=0.1,intercept=true", "standardize": True, "tol": 1e-12}


def written(name, table, rows=slice(None), header=True, **dialect):
    columns = {heading: np.asarray(cells)[rows].tolist() for heading, cells in table.items()}
    if name.endswith(".parquet"):
        parquet.write_table(pyarrow.table(columns), name, row_group_size=7)
        return name
    with open(name, "w", encoding="utf-8", newline="") as file:
        csv.writer(file, **dialect).writerows([list(columns)] * header + list(zip(*columns.values(), strict=True)))
    return name


def sharded():
    """Three shards that differ in format, order of columns and categories."""
    written("part0", TABLE, slice(15))
    written("part1", dict(reversed(TABLE.items())), slice(15, 30), delimiter=";")
    shutil.move(written("part2.parquet", TABLE, slice(30, None)), "part2")
    return "part{agent}"


def logistic(X, y):
    return LogisticRegression(C=1 / (0.1 * len(y)), tol=1e-12, solver="newton-cholesky").fit(X, y)


@pytest.mark.parametrize("split", ["contiguous", "shuffled"])
@pytest.mark.parametrize("name", ["a.csv", "a.parquet"])
def test_a_raw_table_gives_the_features_of_scikit_learn(name, split):
    X, y = loaded(written(name, TABLE), agents=4, split=split)
    order = np.argsort(X[:, -1])[np.argsort(np.argsort(INCOME))]
    np.testing.assert_array_equal(X[order], FEATURES)
    np.testing.assert_array_equal(y[order], BUYS == "yes")


def test_shards_share_their_categories_and_set_the_number_of_agents():
    np.testing.assert_array_equal(loaded(sharded(), agents=3)[0], FEATURES)
    for algorithm in ("nids", "dore"):
        assert md.run(data="part{agent}", algorithm=algorithm, rounds=1).config["agents"] == 3
    with pytest.raises(md.InputError, match="is a shard too"):
        md.run(data="part{agent}", graph=md.graphs.path(2))
    Path("part1").unlink()
    with pytest.raises(md.InputError, match="agent 1.*does not exist"):
        md.run(data="part{agent}")


@pytest.mark.parametrize(
    ("table", "options", "features"),
    [
        ({"LABEL": BUYS, "a": AGE}, {}, [AGE]),
        ({"x": AGE, "y": INCOME, "class": BUYS}, {}, [AGE, INCOME]),
        ({"PassengerId": TABLE["ID"], "a": AGE, "z": BUYS}, {}, [AGE]),
        ({"index": range(ROWS), "a": AGE, "z": BUYS}, {}, [AGE]),
        ({"a": AGE, "z": BUYS, "id": [f"u{i}" for i in range(ROWS)]}, {"label": "z"}, [AGE]),
        ({"t": range(ROWS), "y": BUYS}, {}, [range(ROWS)]),
        ({"id": range(ROWS), "y": AGE, "z": BUYS}, {"guess_columns": False}, [range(ROWS), AGE]),
        (
            {"when": ["2024-01-02 12:30"] * ROWS, "a": AGE, "z": BUYS, "n": ["1,234"] * ROWS},
            {"drop": "When, -1"},
            [AGE],
        ),
        ({"a": AGE, "b": INCOME, "z": BUYS}, {"drop": ["b"]}, [AGE]),
        ({"doors": ["2", "3", "5more"] * 20, "z": BUYS}, {"categorical": "doors"}, np.tile(np.eye(3), 20)),
        ({"job": ["?", "a", "b"] * 20, "z": BUYS}, {"categorical": "1"}, np.tile(np.eye(3), 20)),
        ({"on": ["FALSE", "true", "True"] * 20, "z": BUYS}, {}, np.tile([[1, 0, 0], [0, 1, 1]], 20)),
        ({"ink": ["#a0f", "#b0f", "#c0f"] * 20, "z": BUYS}, {}, np.tile(np.eye(3), 20)),
        ({"Unnamed: 0.1": TABLE["ID"], "a": AGE, "z": BUYS}, {}, [AGE]),
        ({"year": range(1960, 2020), "humid": INCOME, "z": BUYS}, {}, [range(1960, 2020), INCOME]),
        ({"T": AGE, "t": INCOME, "z": BUYS}, {"drop": "t"}, [AGE]),
        ({"a": AGE, "kinds": ["a|b", "c|d"] * 30, "z": BUYS}, {}, [AGE, *np.tile(np.eye(2), 30)]),
        ({"ink": ["#a0f", "red"] * 30, "at": ["a, b"] * 60, "z": BUYS}, {}, [*np.tile(np.eye(2), 30), [1] * 60]),
        ({"400": AGE, "410": INCOME, "1": BUYS}, {"header": True}, [AGE, INCOME]),
    ],
)
def test_columns_get_their_roles(table, options, features):
    X, y = loaded(written("a.csv", table), agents=2, **options)
    np.testing.assert_array_equal(X.T, features)
    np.testing.assert_array_equal(y, BUYS == "yes")


@pytest.mark.parametrize("header", [True, False])
def test_a_table_of_words_alone(header):
    X, _ = loaded(written("a.csv", {"town": TOWN, "old": AGE > 50, "buys": BUYS}, header=header))
    np.testing.assert_array_equal(X, np.column_stack([FEATURES[:, 1:-1], AGE <= 50, AGE > 50]))


def test_flags_override_the_dialect():
    data = saved("a.csv", "p:q\nr:s\n")
    with pytest.raises(md.InputError, match="--header or --no-header"):
        loaded(data, delimiter=":")
    np.testing.assert_array_equal(loaded(data, delimiter=":", header=False)[0], np.eye(2))
    np.testing.assert_array_equal(loaded(saved("a.csv", "0,1,2\n3,4,1\n"), header=False)[0], [[0, 1], [3, 4]])


def test_a_header_is_not_taken_for_a_row_nor_a_row_for_a_header():
    for table in ({"town": TOWN, "2020": AGE}, {"400": AGE, "410": INCOME}):
        with pytest.raises(md.InputError, match="--header or --no-header"):
            loaded(written("a.csv", table | {"buys": BUYS}), task="softmax")
    twice = Path(written("a.csv", {"town": TOWN, "label": BUYS})).read_bytes() * 2
    with pytest.raises(md.InputError, match="row 62: this is the header again"):
        loaded(saved("a.csv", twice), task="softmax")
    data = written("a.csv", {"ink": ["#a0f", "#b0f", "red"] * 20, "town": TOWN, "z": INCOME}, header=False)
    for header in (None, False):
        np.testing.assert_array_equal(loaded(data, task="least-squares", header=header)[1], INCOME)


@pytest.mark.parametrize(("index", "features"), [("floor", [AGE % 3, AGE]), ("__index_level_0__", [AGE])])
@pytest.mark.parametrize("label", [None, "-1"])
def test_the_index_of_pandas_is_not_the_last_column(index, features, label):
    table = pyarrow.table({"age": AGE, "income": INCOME, index: AGE % 3})
    parquet.write_table(table.replace_schema_metadata({"pandas": json.dumps({"index_columns": [index]})}), "a.parquet")
    X, y = loaded("a.parquet", task="least-squares", label=label)
    np.testing.assert_array_equal(X.T, features)
    np.testing.assert_array_equal(y, INCOME)


def spoilt(cells, value):
    return [value if row == 40 else str(cell) for row, cell in enumerate(cells)]


@pytest.mark.parametrize(
    ("table", "options", "message"),
    [
        ({"y": BUYS, "a": AGE, "target": BUYS}, {}, "--label y or --label target"),
        ({"x": AGE, "y": AGE, "depth": AGE}, {}, "--label y or --label depth"),
        ({"a": AGE, "z": BUYS, "id": range(ROWS)}, {}, "looks like an ID"),
        ({"n": range(1, ROWS + 1), "a": AGE, "y": BUYS}, {}, "an ID.*counts the rows.*--drop n"),
        ({"shop id": AGE % 3, "a": AGE, "y": BUYS}, {}, "an ID.*--categorical 'shop id'"),
        ({"name": [f"n{i}" for i in range(ROWS)], "y": BUYS}, {}, "an ID.*60 different.*--drop name"),
        ({"a": [f"n{i // 2}" for i in range(20_002)], "y": [0, 1] * 10_001}, {}, "more than 10,000 different"),
        ({"a": spoilt(AGE, "old"), "y": BUYS}, {}, r"row 4[12], column 1 \('a'\): 'old' is not"),
        ({"a": spoilt(AGE, None), "y": BUYS}, {}, "row 4[12], column 1.*missing"),
        ({"a": spoilt(TOWN, None), "y": BUYS}, {}, "row 4[12], column 1.*missing"),
        *(
            ({"a": [cell] * ROWS, "b": AGE, "y": BUYS}, {}, "row [12], column 1.*not a finite number")
            for cell in ("$5.20", "12%", "3 kg", "1,234.5", "2024-01-02", "12:30", "2.5kg", "2024-01", "Jan 5, 2024")
        ),
        ({"a": np.where(AGE > 60, INCOME.astype(str), "None"), "y": BUYS}, {}, "column 1.*'None' is not"),
        *(({"a": AGE, name: INCOME, "y": BUYS}, {}, "an ID.*fractions") for name in ("Id", "ID_mm")),
        *(({"a": AGE, name: TABLE["ID"], "y": BUYS}, {}, "an ID.*all differ") for name in ("USERID", "order no")),
        ({"y": BUYS, "shop_id": AGE % 3, "id": AGE}, {}, "--no-guess-columns --label y --drop id$"),
        ({"customer": range(1001, 1061), "a": AGE, "y": BUYS}, {}, "an ID.*counts the rows"),
        ({"a": AGE, "z": BUYS, "index": range(ROWS)}, {}, "looks like an ID"),
        (TABLE, {"drop": "agee"}, "Did you mean 'age'"),
        (TABLE, {"drop": "age", "label": "age"}, "is the label"),
        ({"id": AGE, "y": BUYS}, {}, "no features"),
    ],
)
@pytest.mark.parametrize("name", ["a.csv", "a.parquet"])
def test_doubt_and_bad_cells_stop_the_run(name, table, options, message):
    with pytest.raises(md.InputError, match=message):
        loaded(written(name, table), agents=3, **options)


def test_a_shard_of_words_is_refused_among_shards_of_numbers():
    written("0.csv", {"a": AGE, "y": BUYS})
    written("1.csv", {"a": ["old"] * 3, "y": BUYS[:3]})
    with pytest.raises(md.InputError, match="1.csv', row 2, column 1"):
        loaded("{agent}.csv", agents=2)


def test_standardising_solves_the_scaled_problem_and_answers_in_the_units_of_the_data():
    test = written("test.csv", {"more": AGE, **TABLE, "town": spoilt(TOWN, "Ulm")}, slice(30, None))
    result = md.run(data=sharded(), test_data=test, out="a.h5", **LOGISTIC)
    scaler = StandardScaler().fit(FEATURES)
    peer = logistic(scaler.transform(FEATURES), BUYS)
    assert error(result.method_x, np.append(peer.coef_, peer.intercept_)) < 1e-6
    assert error(FEATURES @ result.x[:-1] + result.x[-1], peer.decision_function(scaler.transform(FEATURES))) < 1e-6
    with h5py.File("a.h5") as file:
        np.testing.assert_array_equal(file["solution"], result.x)
    held_out = FEATURES[30:].copy()
    held_out[10, 1:-1] = 0
    chances = peer.predict_proba(scaler.transform(held_out))[np.arange(30), (BUYS[30:] == "yes").astype(int)]
    assert result.history["test_loss"][-1] == pytest.approx(-np.log(chances).mean())
    assert any("'town=Ulm'" in note for note in result.config["notes"])
    add_errors([result])
    assert result.history["error"][-1] < 1e-6


@pytest.mark.parametrize("intercept", [False, True])
@pytest.mark.parametrize("name", ["a.svm", "a.npz"])
def test_sparse_rows_and_models_without_an_intercept_are_only_scaled(name, intercept):
    X = sparse.random_array((ROWS, 4), density=0.5, random_state=1).toarray() * [1, 1e4, 0, 1e-3]
    X = np.column_stack([X, np.full(ROWS, 0.1)])
    dump_svmlight_file(X, SCORE, "a.svm")
    np.savez("a.npz", X=X, y=SCORE)
    result = md.run(data=name, agents=3, **LOGISTIC | {"problem": f"least-squares:l2=0.1,intercept={intercept}"})
    scaler = StandardScaler(with_mean=False).fit(X)
    peer = Ridge(0.1 * ROWS, fit_intercept=intercept).fit(scaler.transform(X), SCORE)
    assert error(result.coefficients * scaler.scale_, peer.coef_) < 1e-6
    assert error(result.predict(name), peer.predict(scaler.transform(X))) < 1e-6
    assert any("not centred" in note for note in result.config["notes"]) == (name == "a.svm" or not intercept)


def test_a_standardised_run_resumes_exactly_and_only_on_its_own_data():
    options = {"data": written("a.csv", TABLE), "agents": 3, **LOGISTIC, "tol": 0, "record_every": 5}
    md.run(**options, rounds=10, out="a.h5")
    whole = md.run(**options, rounds=20)
    for _ in ("unfinished", "finished"):
        assert_same_run(md.run(**options, rounds=20, out="a.h5", resume=True), whole)
    written("a.csv", TABLE | {"income": 2 * INCOME})  # the method would see the very same rows
    with pytest.raises(md.InputError, match="cannot resume: the data has changed"):
        md.run(**options, rounds=20, out="a.h5", resume=True)


@pytest.mark.multirank
@pytest.mark.parametrize(("ranks", "algorithm"), [(2, "nids"), (3, "dore")])
def test_ranks_change_no_bit(ranks, algorithm):
    alone = md.run(data=sharded(), algorithm=algorithm, **LOGISTIC, rounds=20)
    flags = "--data", "part{agent}", "--problem", LOGISTIC["problem"], "--standardize", "--algorithm", algorithm
    cli("run", "-n", ranks, *flags, "--rounds", 10, "--out", "a.h5")
    cli("resume", "a.h5", "-n", ranks, "--rounds", 20)
    result = md.load("a.h5")
    assert result.x.tobytes() == alone.x.tobytes()
    np.testing.assert_equal(result.model, alone.model)


@pytest.mark.parametrize(("name", "features"), [("german.csv", 61), ("wine-red.csv", 11)])
def test_public_tables_need_no_flag(name, features):
    assert loaded(shared_file(name), agents=4, task="softmax")[0].shape[1] == features
