"""Free text, dates and columns of many values."""

import shutil

import numpy as np
import pandas as pd
import polars as pl
import pytest

from demur import Monitor, MultiViewClassifier, evaluate, load, save
from demur._data.encoders.codes import CodeEncoder
from demur._data.encoders.dates import DateEncoder
from demur._data.encoders.pretrained import fetched
from demur._data.encoders.written import kind_of_written
from tests.command import served
from tests.samples import assert_same_assessment, tickets

pytestmark = pytest.mark.filterwarnings("ignore")
TABLE, Y = tickets(900, np.random.default_rng(0))
NEW = TABLE[600:]


def fitted(X, y, **options):
    return MultiViewClassifier(random_state=0, **options).fit(X, y)


@pytest.fixture(scope="module")
def model():
    return fitted(TABLE[:300], Y[:300]).certify(TABLE[300:600], Y[300:600], max_error=0.05)


def test_text_becomes_views_and_ids_do_not(model, tmp_path):
    assert model.view_names_ == ["view0", "message, words", "message, characters"]
    assert model.assess(NEW).accepted.mean() > 0.9
    assert model.score(NEW, Y[600:]) > 0.97
    save(model, tmp_path / "m")
    for same in (
        NEW,
        pl.from_pandas(NEW),
        NEW[["age", "message"]],
        NEW.assign(message=NEW["message"].str.upper()),
    ):
        assert_same_assessment(load(tmp_path / "m").assess(same), model.assess(NEW))
    with pytest.raises(ValueError, match="'message'"):
        fitted(TABLE[:100], Y[:100]).certify(NEW, Y[600:], tolerate=1)


def test_text_without_spaces_and_text_alone(rng):
    letters = np.array([chr(0x4E00 + n) for n in range(60)])
    y = rng.integers(2, size=300)
    texts = [
        "".join(letters[rng.integers(40, size=9)])
        + ("退款发票", "密码登录")[k]
        + "".join(letters[rng.integers(40, size=3)])
        for k in y
    ]
    for X in (texts, pd.Series(texts, name="note"), np.array(texts)[:, None]):
        assert fitted(X[:200], y[:200], head="kernel").score(X[200:], y[200:]) > 0.95


def test_an_empty_or_unknown_text_is_a_missing_view(model):
    result = model.assess(NEW[:4].assign(message=[None, " ", "N/A", "ΩΨΦ"], age=40.0))
    assert (result.view_reason[:, 1:] == "missing").all()
    np.testing.assert_allclose(result.probabilities, result.probabilities[[0] * 4], atol=1e-6)
    assert not result.accepted.any()
    assert model.assess(NEW[:1].assign(message="ΩΨΦ", age=np.nan)).why_referred[0] == "no data"
    with pytest.warns(UserWarning, match="'message' is lacking"):
        assert model.assess(NEW[["age"]][:1]).view_reason[0, 1] == "missing"
    with pytest.warns(UserWarning, match="first 10,000 characters"):
        model.assess(NEW[:1].assign(message="refund " * 5000))


def test_rows_of_unknown_words_count_against_the_rule_of_whole_rows(rng):
    """They are the very rows in which the number misleads, so hiding text elsewhere is no test."""
    table, y = tickets(1500, rng)
    table["age"] = np.unique(y, return_inverse=True)[1] + 0.1 * rng.normal(size=1500)
    foreign = (np.arange(1500) >= 300) & (rng.random(1500) < 0.08)
    table.loc[foreign, "message"], y[foreign] = "ΩΨΦ ΞΛ", rng.choice(y, foreign.sum())
    model = fitted(table[:300], y[:300]).certify(table[300:900], y[300:900], max_error=0.03)
    result = model.assess(table[900:])
    assert result.accepted.mean() > 0.7
    assert (result.label != y[900:])[result.accepted].mean() <= 0.03


def test_files_and_the_service_read_text_alike_and_keep_it_as_text(demur):
    table = TABLE.assign(topic=Y)
    table.loc[::3, "message"] = "=refund() <b>" + table["message"][::3]
    table[:400].to_csv(demur.folder / "t.csv", index=False)
    said = demur.ok("fit t.csv --label topic --id ref --max-error 0.1 -o m")
    assert said["encoded"] == {"message": ["message, words", "message, characters"]}
    assert said["left_out"] == dict.fromkeys(["link", "token"], "addresses or hashes")
    (new := table[600:660]).to_parquet(demur.folder / "new.parquet")
    demur.ok("predict m new.parquet -o d.csv")
    expected = load(demur.folder / "m").assess(new).score
    np.testing.assert_allclose(np.array(demur.column("d.csv", "score"), float), expected)
    with served(load(demur.folder / "m"), demur.folder / "s", audit=1) as service:
        answers = service.assess({"rows": (rows := new.to_dict("records"))})["decisions"]
        service.record({"labels": rows})
        with pytest.raises(ValueError, match="other readings"):
            service.assess({"rows": [rows[0] | {"message": "other words"}]})
    np.testing.assert_allclose([own["score"] for own in answers], expected, atol=0.01)
    demur.ok("export s --labelled -o rows.csv")
    assert demur.column("rows.csv", "message")[0] == f"'{rows[0]['message']}"
    demur.ok("predict m rows.csv -o e.csv")
    assert demur.column("e.csv", "score") == demur.column("d.csv", "score")


def test_a_table_of_text_alone_and_its_study(demur):
    TABLE[["message", "link"]].assign(label=Y)[:150].to_csv(demur.folder / "t.csv", index=False)
    found = demur.ok("evaluate t.csv --folds 2 -o e.html")
    assert found["accuracy"] > 0.9 > 0.45 > found["majority"]
    assert (list(found["columns"]), list(found["left_out"])) == (["message"], ["link"])
    assert {own["class"] for own in found["words"] if own["word"] in ("refund", "invoice")} == {
        "billing"
    }
    page = (demur.folder / "e.html").read_text()
    assert all(f'id="{part}"' in page for part in ("words", "left-out"))
    assert "always naming the majority class" in page
    assert list(demur.ok("fit t.csv --head kernel --view a=mess* -o m")["encoded"]) == ["message"]
    assert demur.ok("predict m t.csv -o d.csv")["rows"] == 150


def test_a_refit_learns_new_words(model):
    later, monitor = (
        NEW.replace(
            {"message": {"refund|invoice|charged|payment|receipt|fee": "zwrot"}}, regex=True
        ),
        Monitor(model, adapt=True, audit=1, refit_every=200),
    )
    monitor.update(monitor.assess(later[:200]).id, Y[600:800])
    assert monitor.model.score(later[200:], Y[800:]) > 0.97
    assert "zwrot" in monitor.model._predictor.scorer.derived[0].encoder.features


def test_dates_give_weekdays_and_gaps_in_any_type(rng):
    opened = pd.Timestamp("2021") + pd.to_timedelta(rng.integers(24 * 1000, size=500), "h")
    wait = pd.to_timedelta(rng.integers(24 * 20, size=500), "h")
    y = 2 * (opened.weekday >= 5) + (wait > pd.Timedelta(days=10))
    table = pd.DataFrame({"opened": opened, "closed": opened + wait})
    model = fitted(table[:350], y[:350])
    assert model.score(table[350:], y[350:]) > 0.88
    spelt = table.map(lambda at: at.strftime("%d.%m.%Y %H:%M"))
    assert_same_assessment(model.assess(spelt), model.assess(table))
    assert (
        fitted(pd.DataFrame({"wait": wait})[:200], y[:200] % 2).score(
            pd.DataFrame({"wait": wait}), y % 2
        )
        > 0.95
    )
    with pytest.raises(ValueError, match=r"'opened'.*day or the month first"):
        model.assess(table[:1].assign(opened="03/04/2022"))


@pytest.mark.parametrize(
    ("form", "kind"),
    [("P{}", "values"), ("PH{}", "values"), ("P{}D", "durations"), ("P1DT{}H2.5S", "durations")],
)
def test_a_code_that_starts_with_p_is_no_duration(form, kind):
    assert kind_of_written("code", [form.format(n % 150) for n in range(600)])[0] == kind


def test_a_bare_date_does_not_count_time(rng):
    def features(span):
        dates = pd.date_range("2024", periods=200, freq=span).astype(str).to_numpy(object)
        encoder = DateEncoder.fit(np.c_[dates, ["2030-01-01"] * 200], ["at", "fixed"], [False] * 2)
        return encoder and {name.split()[1] for name in encoder.features}

    assert features("min") is None
    assert features("h") == {"hour"}
    assert features("D") == {"weekday", "weekend"}
    assert features("5D") == {"weekday", "weekend", "season"}
    table = pd.DataFrame(
        {"x": rng.normal(size=144), "at": [f"{1 + n % 12}/{1 + n // 12}/2024" for n in range(144)]}
    )
    with pytest.warns(UserWarning, match="day or the month first"):
        assert fitted(table, table["x"] > 0, head="kernel").view_names_ == ["view0"]


def test_a_rows_code_is_encoded_without_its_own_folds_labels(rng):
    codes = np.array([f"K{n}" for n in rng.integers(150, size=600)], dtype=object)
    y, folds = rng.integers(2, size=600), np.arange(600) % 5
    before = CodeEncoder.fit(codes, "code", y, folds)[1]
    after = CodeEncoder.fit(codes, "code", np.where(folds == 0, 1 - y, y), folds)[1]
    np.testing.assert_allclose(np.abs(before[folds == 0]), np.abs(after[folds == 0]), atol=1e-12)


def test_many_values_are_learnt_and_an_unseen_one_is_ordinary(rng):
    area = rng.integers(200, size=1500)
    table = pd.DataFrame({"x": rng.normal(size=1500), "postcode": [f"N{n} 1AA" for n in area]})
    y = (area % 2 == 0) ^ (rng.random(1500) < 0.1)
    model = fitted(table[:1000], y[:1000])
    assert model.score(table[1000:], y[1000:]) > 0.8
    result = model.assess(table[1000:].assign(postcode="ZZ9 9ZZ"))
    assert result.view_flagged[:, 1].mean() < 0.1
    assert result.confidence.mean() < 0.65
    noise = evaluate(
        MultiViewClassifier(head="kernel"), table[:600], rng.permutation(y[:600]), folds=2
    )
    assert noise.assessment.confidence.mean() < 0.6


def test_a_sentence_encoder_is_one_more_view_and_other_weights_are_refused(demur, monkeypatch):
    SentenceTransformer = pytest.importorskip("sentence_transformers").SentenceTransformer

    name, folder = "sentence-transformers/all-MiniLM-L6-v2", demur.folder / "encoder"
    (network := SentenceTransformer(name)).save(str(folder))
    TABLE.assign(label=Y)[:120].to_csv(demur.folder / "t.csv", index=False)
    said = demur.ok(f"fit t.csv --encoder message={folder} -o m")
    assert said["encoded"]["message"][2] == "message, sentences"
    new = NEW[:3].assign(message=["I was billed twice", "shipment never arrived", ""])
    before = load(demur.folder / "m").assess(new)
    assert (before.label[:2].tolist(), before.view_reason[2, 3]) == (
        ["billing", "parcel"],
        "missing",
    )
    shutil.rmtree(folder)
    next(network.parameters()).data[0] += 1
    network.save(str(folder))
    assert "other weights" in demur.refused("predict m t.csv -o d.csv")
    monkeypatch.setenv("DEMUR_ENCODER", name)
    assert_same_assessment(load(demur.folder / "m").assess(new), before, atol=1e-4)
    assert "no column of free text" in demur.refused(f"fit t.csv --encoder age={name} -o n")


def test_an_encoder_that_needs_a_missing_library_is_refused_in_words():
    def load(options):
        raise ImportError("\nTimmWrapperModel requires the timm library.\n")

    with pytest.raises(ValueError, match=r"'some/model' needs a library .* the timm library"):
        fetched("some/model", load)
