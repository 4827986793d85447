"""Times and durations, as they are written."""

from datetime import UTC, datetime, timedelta

import numpy as np
import pandas as pd
import pytest

from demur import MultiViewClassifier, load, save
from demur._core.spelling import as_text
from demur._data.times import (
    AmbiguousDateError,
    date_order,
    durations_of,
    is_date,
    moments_of,
    times_of,
)

NOON = datetime(2024, 3, 25, 12, 30, tzinfo=UTC).timestamp()


def cells(*texts):
    return np.array(texts, dtype=object)


@pytest.mark.parametrize(
    ("text", "later"),
    [
        ("2024-03-25 12:30", 0),
        ("2024-03-25T12:30:00.25Z", 0.25),
        ("2024-03-25 12:30:00,25", 0.25),
        ("2024-03-25T14:30:00+02:00", 0),
        ("2024-03-25 13:30:00.000+0100 [Europe/Rome]", 0),
        ("2024-03-25 13:30:00 Europe/Berlin", 0),
        ("2024-03-25 07:30:00 EST", 0),
        ("2024-03-25 13:30:00 +0100 CET", 0),
        ("2024-03-25 18:00 GMT+5:30", 0),
        ("20240325T123000Z", 0),
        ("2024-W13-1T12:30", 0),
        ("2024/3/25 12:30", 0),
        ("25.03.24 12:30", 0),
        ("3/25/2024 12:30 PM", 0),
        ("3/25/2024 5:30:00 AM PDT", 0),
        ("Mon, 25 Mar 2024 13:30:00 +0100", 0),
        ("Mon Mar 25 12:30:00 UTC 2024", 0),
        ("Mon Mar 25 2024 13:30:00 GMT+0100 (Central European Standard Time)", 0),
        ("March 25, 2024 12:30", 0),
        ("2024-03-25 24:00", 11.5 * 3600),
        ("9999-12-31", 251_690_844_600),
    ],
)
def test_a_time_is_the_same_alone_and_among_other_spellings(text, later):
    assert is_date(text)
    for column in (cells(text), cells(text, "1 Jan 2020")):
        assert times_of(column, "at")[0] - NOON == pytest.approx(later, abs=1e-3)


@pytest.mark.parametrize(
    "text", ["12:34.5", "March 25", "2024-02-30", "now", "2024", "2024-03-25 Mars/Base"]
)
def test_what_is_no_sure_time_is_not_read(text):
    assert np.isnan(moments_of(cells(text), None).clock[0])


def test_a_spreadsheets_serial_among_dates_is_a_date():
    assert np.ptp(moments_of(cells("2024-03-25 12:00", "45376.5"), None).clock) == 0


def test_short_years_are_read_by_the_whole_column_or_refused():
    assert date_order(["24-03-25", "24-03-26", "24-04-02"]) == "year"
    assert date_order(["25-03-24", "26-03-24", "02-04-24"]) == "day"
    assert date_order(["99/12/31", "00/01/01"]) == "year"
    with pytest.raises(AmbiguousDateError, match="1955 or 2055"):
        date_order(["25/03/55", "14/03/71"])
    with pytest.raises(AmbiguousDateError, match="or the year may come first"):
        moments_of(cells("24-03-25"), None)


@pytest.mark.parametrize(
    ("text", "seconds"),
    [
        ("PT1.5H", 5400),
        ("P1DT0,5S", 86_400.5),
        ("36:10:00", 130_200),
        ("-0:00:01.5", -1.5),
        ("1 day, 2:00:00", 93_600),
        ("3 days", 259_200),
    ],
)
def test_durations(text, seconds):
    typed = as_text(timedelta(seconds=seconds))
    assert typed == str(pd.Timedelta(seconds=seconds))
    np.testing.assert_allclose(durations_of(cells(text, typed)), seconds)


def by_day_and_night(start, days, seed):
    minutes = np.random.default_rng(seed).integers(days * 1440, size=400)
    at = pd.Series(pd.Timestamp(start, tz="Europe/Berlin") + pd.to_timedelta(minutes, "min"))
    return at, at.dt.hour.between(8, 19)


def test_a_model_converts_other_zones_and_refuses_a_clock_with_none(tmp_path):
    at, y = by_day_and_night("2024-02-01", 120, 0)
    save(MultiViewClassifier(random_state=0).fit(at.to_frame("at"), y), tmp_path / "m")
    model = load(tmp_path / "m")
    new, truth = by_day_and_night("2024-09-01", 120, 1)
    local = model.predict_proba(new.to_frame("at"))
    assert (local.argmax(axis=1) == truth).mean() > 0.95
    for zone in ("UTC", "Asia/Tokyo"):
        np.testing.assert_allclose(
            model.predict_proba(new.dt.tz_convert(zone).to_frame("at")), local
        )
    with pytest.raises(ValueError, match="has no time zone"):
        model.predict(new.dt.tz_localize(None).to_frame("at"))


def test_a_model_refuses_dates_in_the_other_order():
    at, y = by_day_and_night("2024-02-01", 120, 0)
    model = MultiViewClassifier(random_state=0).fit(
        at.dt.strftime("%d/%m/%Y %H:%M").to_frame("at"), y
    )
    with pytest.raises(ValueError, match="has the month first"):
        model.predict(at.dt.strftime("%m/%d/%Y %H:%M").to_frame("at"))


def test_a_view_of_noise_contradicts_nothing(rng):
    at, y = by_day_and_night("2024-02-01", 120, 0)
    X = pd.DataFrame({"at": at, "amount": rng.normal(size=400)})
    result = MultiViewClassifier(random_state=0).fit(X[:300], y[:300]).assess(X[300:])
    assert "conflict" not in result.why_referred


def test_words_keep_their_combining_marks(rng):
    words = np.array(["பணம்", "திரும்ப", "கட்டணம்", "வரவில்லை", "தாமதம்", "முகவரி"])
    y = rng.integers(2, size=200)
    X = pd.DataFrame({"message": [" ".join(rng.choice(words[3 * k :][:4], 6)) for k in y]})
    model = MultiViewClassifier(random_state=0).fit(X, y)
    assert set(words) <= set(model._predictor.scorer.derived[0].encoder.features)
