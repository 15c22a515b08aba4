"""Using a result as a model, against scikit-learn."""

import csv
import json
import sys
from pathlib import Path

import h5py
import numpy as np
import pyarrow
import pytest
from scipy import sparse
from sklearn.datasets import dump_svmlight_file
from sklearn.preprocessing import StandardScaler
from support import cli, finish, start
from test_readers import saved
from test_tables import AGE, BUYS, FEATURES, INCOME, LOGISTIC, ROWS, SCORE, TABLE, TOWN, logistic, spoilt, written

import mpidec as md
from mpidec.analysis.errors import add_errors
from mpidec.record.summary import report

SCALED = StandardScaler().fit_transform(FEATURES)
NEW = {"income": INCOME, "note": ["?"] * ROWS, "TOWN": TOWN, "age": AGE}
CELLS = np.array([AGE.tolist(), TOWN.tolist(), INCOME.tolist()], object).T


def trained(labels=BUYS, problem="logistic"):
    options = LOGISTIC | {"problem": f"{problem}:l2=0.1,intercept=true"}
    md.run(data=written("train.csv", TABLE | {"Target": labels}), agents=2, out="a.h5", **options)
    return md.load("a.h5")


class Frame:
    """What is used of a data frame."""

    columns = ["income", "town", "age"]

    def __array__(self, dtype=None, copy=None):
        return CELLS[:, ::-1]


@pytest.mark.parametrize(("problem", "labels"), [("logistic", BUYS), ("softmax", np.digitize(SCORE, [-1, 1]) * 2 - 1)])
def test_every_form_of_new_rows_gives_the_predictions_of_scikit_learn(problem, labels):
    result, peer = trained(labels, problem), logistic(SCALED, labels)
    np.savez("new.npz", X=FEATURES)
    with h5py.File("new.h5", "w") as file:
        file["X"] = FEATURES
    dump_svmlight_file(FEATURES, AGE, "new.svm", zero_based=False)
    saved("bare.txt", "".join(line.split(" ", 1)[1] for line in Path("new.svm").read_text().splitlines(True)))
    written("0.csv", NEW, slice(1))
    written("1.csv", NEW, slice(1, None))
    files = [
        written("new.csv", NEW),
        Path(written("new.parquet", NEW)),
        written("blank.csv", TABLE | {"Target": [""] * ROWS}),
        written("plain.csv", {"a": AGE, "b": TOWN, "c": INCOME}, header=False),
        *("train.csv", "new.npz", "new.h5", "new.svm", "bare.txt", "{agent}.csv"),
    ]
    files.append(pyarrow.table(NEW))
    for rows in (*files, FEATURES, FEATURES.tolist(), sparse.coo_matrix(FEATURES), CELLS, CELLS.tolist(), Frame()):
        np.testing.assert_array_equal(result.predict(rows), peer.predict(SCALED), strict=True)
        np.testing.assert_allclose(result.predict_proba(rows), peer.predict_proba(SCALED), atol=1e-6)
    assert result.classes == peer.classes_.tolist()
    assert result.feature_names == ["age", *(f"town={town}" for town in np.unique(TOWN)), "income"]
    assert result.predict(FEATURES[:0]).shape == (0,)


def test_an_unseen_category_has_no_weight_and_bad_rows_are_refused():
    result, features = trained(), FEATURES.copy()
    features[40, 1:-1] = 0
    with pytest.warns(UserWarning, match="never saw.*'town=Ulm'"):
        got = result.predict_proba(written("new.csv", NEW | {"TOWN": spoilt(TOWN, "Ulm")}))
    np.testing.assert_allclose(got, result.predict_proba(features))
    for rows, message in [
        (written("a.csv", {"age": AGE, "town": TOWN, "wage": INCOME}), "'income' is missing"),
        (written("b.csv", NEW | {"age": spoilt(AGE, "")}), "row 42, column 4.*missing"),
        (written("c.csv", NEW, header=False), "has 4 columns.*needs 3 or 5, or a header"),
        (saved("d.svm", "1 0:1\n"), "uses the index 0"),
        (FEATURES[:, 1:], "has 5 features, but the model has 6"),
        (FEATURES[0], "single row"),
        (FEATURES * np.nan, "row 1, feature 1.*missing"),
        ([[1, None, 2]], "row 1, column 2.*missing"),
    ]:
        with pytest.raises(md.InputError, match=message):
            result.predict(rows)


def test_one_feature_and_headings_that_are_numbers():
    line = md.run(data=saved("a.csv", "x,y\n1,2\n2,4\n"))
    np.testing.assert_allclose(line.predict(saved("b.csv", "x\n3\n-1\n")), [6, -2], 1e-4)
    with pytest.raises(md.InputError, match="no probabilities"):
        line.predict_proba([[1]])
    spectra = md.run(data=saved("c.csv", "400,410,420,y\n1,0,0,1\n0,1,0,2\n0,0,1,3\n"), header=True)
    np.testing.assert_allclose(spectra.predict(saved("d.csv", "400,410,420\n1,1,1\n")), [6], 1e-4)


def fitted(table, header=True, **options):
    data = written("train.csv", table | {"y": SCORE}, header=header)
    return md.run(data=data, header=header, standardize=True, rounds=3, **options)


@pytest.mark.parametrize(
    ("table", "text", "cells"),
    [
        ({"x": AGE}, "x\n1,5\n2,25\n", [[1.5], [2.25]]),
        ({"town": TOWN}, "town\n" + "Bad Ems\n" * 3, [["Bad Ems"]] * 3),
        ({"T": AGE, "t": INCOME}, "t,T,y\n1,2,0\n", [[2, 1]]),
        ({"T": AGE, "t": INCOME}, "T,t\n2,1\n", [[2, 1]]),
    ],
)
def test_a_lone_column_is_not_split_and_letter_case_tells_twins_apart(table, text, cells):
    result = fitted(table)
    np.testing.assert_array_equal(result.predict(saved("new.csv", text)), result.predict(cells), strict=True)


def test_headings_that_are_numbers_are_not_ignored():
    result, data = fitted({"400": AGE, "410": INCOME}), saved("new.csv", "410,400\n1,2\n")
    with pytest.raises(md.InputError, match="--header or --no-header"):
        result.predict(data)
    frame = type("Numbered", (), {"columns": [410, 400], "__array__": lambda *_, **__: np.array([[1, 2]])})()
    assert result.predict(frame) == result.predict(data, header=True) == result.predict([[2, 1]])


def test_a_model_without_headings_loses_no_row_and_takes_no_id_for_a_feature():
    result = fitted({"a": AGE, "b": INCOME}, header=False)
    for text, message in [("id,a,b\n7,2,1\n", "'id' of .* would be read"), ("0,1,2\n2,1,0\n", "--no-header")]:
        with pytest.raises(md.InputError, match=message):
            result.predict(saved("new.csv", text))
    assert result.predict(saved("new.csv", "a,b,label\n2,1,0\n")) == result.predict([[2, 1]])


def test_nan_is_the_blank_category():
    result = fitted({"code": ["", "1", "2"] * 20, "a": AGE}, categorical="code")
    assert result.predict(np.array([[np.nan, 1]])) == result.predict([["", 1]])


def test_the_command_writes_text_as_text_and_spares_its_inputs():
    result = trained(np.where(BUYS == "yes", "=1+1", "no"))
    arguments = "predict", "a.h5", "--data", written("new.csv", NEW), "--out"
    script = "from mpidec.cli import *\ntry: main()\nfinally: print({'mpi4py', 'numba', 'pyarrow'} & set(sys.modules))"
    assert "set()" in finish(start([sys.executable, "-c", script, *arguments, "p.csv"])).out
    header, *rows = csv.reader(Path("p.csv").read_text().splitlines())
    assert header == ["prediction", "probability_=1+1", "probability_no"]
    assert [row[0] for row in rows] == [label.replace("=", "'=") for label in result.predict(FEATURES)]
    np.testing.assert_allclose(np.array(rows)[:, 1:].astype(float), result.predict_proba(FEATURES))
    assert "exists" in cli(*arguments, "p.csv", code=2).err
    Path("link.csv").symlink_to("new.csv")
    for name in ("link.csv", "a.h5", "train.csv"):
        assert "input files" in cli(*arguments, name, "--force", code=2).err


def test_show_names_the_coefficients():
    result = trained()
    lines = [line.split() for line in cli("show", "a.h5").out.splitlines()]
    assert ["town=Aue", f"{result.x[2]:.6g}"] in lines and ["(intercept)", f"{result.x[-1]:.6g}"] in lines
    largest, _ = json.loads(cli("show", "a.h5", "--json", "--coefficients", 1).out)["coefficients"]
    assert largest["feature"] == result.feature_names[np.abs(result.method_x[:-1]).argmax()]


def test_many_long_names_fit_in_the_file_and_stay_sparse():
    names = [f"{'long ' * 9}name \0{i // 2}" for i in range(8000)]
    data = written("a.parquet", {"word": np.array(names, object), "y": np.arange(8000) // 2})
    result = md.run(data=data, standardize=True, rounds=3, out="a.h5")
    assert any("not centred" in note for note in result.config["notes"])
    assert len(md.load("a.h5").feature_names) == 4000
    np.testing.assert_array_equal(md.load("a.h5").predict(data), result.predict(data))
    assert "the 30 largest of 4,000" in report(result, 30)


def rewritten(path, change):
    with h5py.File(path, "r+") as file:
        config = json.loads(file.attrs["config"])
        change(file, config)
        file.attrs["config"] = json.dumps(config)
    return md.load(path)


def as_released(file, config):
    del file["model"], config["model_checksum"]
    config["job"].pop("guess_columns", None)


def test_a_released_file_keeps_its_columns_and_predicts_where_that_is_certain():
    X = np.column_stack([np.arange(ROWS) / ROWS, SCALED[:, 0]])
    options = {"data": written("a.csv", {"id": X[:, 0], "y": X[:, 1], "z": BUYS}), "problem": "logistic:l2=0.1"}
    md.run(**options, guess_columns=False, rounds=3, out="a.h5")
    old = rewritten("a.h5", as_released)
    expected = np.where(X @ old.x > 0, "yes", "no")
    dump_svmlight_file(X, AGE, "new.svm", zero_based=False)
    for rows in (X, "new.svm", written("plain.csv", {"a": X[:, 0], "b": X[:, 1]}, header=False)):
        np.testing.assert_array_equal(old.predict(rows), expected)
    for rows in ("a.csv", saved("narrow.svm", "1 1:1\n")):
        with pytest.raises(md.InputError, match="did not record"):
            old.predict(rows)
    add_errors([old])
    for rounds in (5, 7):
        assert md.run(**options, rounds=rounds, out="a.h5", resume=True).feature_names == ["id", "y"]


def test_a_file_chooses_no_code_and_a_run_without_a_model_says_so():
    trained()
    saved("trap.py", "open('sprung', 'w')")
    with pytest.raises(md.InputError, match="damaged"):
        rewritten("a.h5", lambda file, config: config.update(features=3)).predict(FEATURES)
    rewritten("a.h5", lambda file, config: config.update(problem="trap.Problem"))
    assert "only runs of" in cli("predict", "a.h5", "--data", "train.csv", code=2, env={"PYTHONPATH": "."}).err
    assert not Path("sprung").exists()
