"""The report, as Chromium shows it."""

import copy

import numpy as np
import pytest

from demur import ModelReference, Monitor, MultiViewClassifier, load, report
from demur._reports import charts
from tests.samples import assess_quietly, model_probabilities, take


@pytest.fixture
def show(browser):
    page, requests, complaints = browser.new_page(), [], []
    page.on("request", lambda request: requests.append(request.url))
    page.on("console", lambda message: complaints.append(message.text))

    def shown(path):
        page.goto(path.as_uri())
        assert {url for url in requests if not url.startswith("data:")} == {path.as_uri()}
        assert not complaints
        return page

    yield shown
    page.close()


def sections(page):
    return page.eval_on_selector_all("[id]", "parts => parts.map(part => part.id)")


def assert_readable(page):
    """On a desktop and on a phone, no chart's label is small or cut off, and nothing sticks out."""
    for width in (1100, 390):
        page.set_viewport_size({"width": width, "height": 700})
        assert page.evaluate("document.documentElement.scrollWidth") <= width
        boxes = page.locator("svg text").evaluate_all(
            "labels => labels.map(label => label.getBoundingClientRect().toJSON())"
        )
        assert min(box["height"] for box in boxes) >= 13
        assert all(0 <= box["left"] < box["right"] <= width for box in boxes)


def test_views_report_gives_the_answer_and_shows_when_a_sensor_broke(certified, tmp_path, show):
    model, X, y = certified
    X = [X[0], np.vstack([X[1][:300], 30 * X[1][300:]]), X[2]]
    report(model, X, y, path=tmp_path / "r.html")
    page, result = show(tmp_path / "r.html"), assess_quietly(model, X)
    assert sections(page) == [
        *["verdict", "audit", "answer", "risk-coverage", "reliability", "budgets", "by-class"],
        *["health", "rehearsal", "to-check"],
    ]
    answer = page.inner_text("#answer")
    for said in (
        f"{result.accepted.sum()} of 500 rows",
        "The certificate does not cover these rows",
        "demur review",
        "--adapt",
        "independent draws",
        "view1",
    ):
        assert said in answer
    assert "at most 5%" not in answer
    bars = page.locator(".strip").nth(1).locator(".flagged")
    heights = np.array(bars.evaluate_all("bars => bars.map(b => b.getBoundingClientRect().height)"))
    assert heights[:36].mean() < 5 < 25 < heights[38:].min()
    assert page.locator(".operating").is_visible()
    assert page.locator("#rehearsal td").count() == 3 * 5
    first = np.lexsort((result.score, result.accepted))[0]
    assert page.locator("#to-check td").first.inner_text() == str(first + 1)
    page.set_viewport_size({"width": 380, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") <= 380
    assert_readable(page)


def test_a_value_above_a_charts_axis_is_marked(tmp_path, show):
    outputs, y = model_probabilities(700)
    model = ModelReference().certify(outputs[:, :400], y[:400], max_error=0.1)
    result = assess_quietly(model, outputs[:, 400:])
    truth, surest = result.label.copy(), result.score.argmax()
    truth[surest] = truth[surest] == 0  # the one error is the first row that is accepted
    report(model, outputs[:, 400:], truth, path=tmp_path / "r.html")
    page = show(tmp_path / "r.html")
    assert "above the axis, of up to 100.0%" in page.inner_text("#risk-coverage")
    for chart in ("#risk-coverage", "#audit"):
        assert page.locator(f"{chart} .beyond").first.is_visible()
    assert "It is lowest at 1% referred" in page.inner_text("#budgets")


@pytest.mark.parametrize("n_rows", [20, 500])
def test_each_budgets_bound_is_drawn_where_it_is_or_marked(n_rows):
    curve = charts.budget_curve(np.arange(1.0 * n_rows), np.ones(n_rows, dtype=bool), 0.95)
    drawn = {share: up * curve["top"] for share, up in curve["points"]} | dict(curve["clipped"])
    assert list(drawn.values()) == pytest.approx(curve["bounds"])


def test_report_names_repaired_cells_and_what_a_monitor_quarantines(certified, tmp_path, show):
    model, X, y = certified
    X = [view.copy() for view in X]
    X[1][300:, 2] = -9999
    monitor = Monitor(model)
    report(monitor, X, y, path=tmp_path / "r.html")
    page = show(tmp_path / "r.html")
    shaded = [strip.locator(".unread").count() for strip in page.locator(".strip").all()]
    assert shaded == [0, 18, 0]  # of 62 stretches, those from row 361 on
    assert "quarantined\nin 28.0% of rows" in page.inner_text("#health")
    said = page.inner_text("#faults")
    assert "view1[2]: stuck at -9999, from about row 301 on. Quarantined from row 361." in said
    assert "filled in: view1[2] (60)" in said
    assert not monitor.events_


def test_models_report_compares_every_method(tmp_path, show):
    outputs, y = model_probabilities(1200)
    model = ModelReference().certify(outputs[:, :800], y[:800], max_error=0.05)
    report(model, outputs[:, 800:], y[800:], path=tmp_path / "r.html")
    page = show(tmp_path / "r.html")
    assert page.locator("#methods svg").count() == 8
    assert "dmr (in use)" in page.inner_text("#methods")
    assert not page.locator(".alert").count()
    assert_readable(page)
    report(model, outputs[:, 800:], np.roll(y[800:], 1), path=tmp_path / "r.html")
    assert "More accepted rows are wrong than the bound" in show(tmp_path / "r.html").inner_text(
        "body"
    )


@pytest.mark.parametrize("n_rows", [1, 60])
def test_users_text_stays_text_without_labels_or_certificate(sensors, tmp_path, show, n_rows):
    text = "<img src=x>\"'{{ 7 }}</table>"
    X, y = sensors.draw(100)
    X = {text: X[0], "b": X[1]}
    model = MultiViewClassifier(random_state=0).fit(X, np.array([text, "b", "c"])[y])
    report(model, take(X, slice(n_rows)), path=tmp_path / "r.html", ids=[text] * n_rows, title=text)
    page = show(tmp_path / "r.html")
    assert sections(page) == ["answer", "health", "to-check"]
    assert "not certified" in page.inner_text("#answer")
    assert (
        page.title()
        == page.inner_text("h1")
        == page.locator("#health td").first.inner_text()
        == text
    )
    assert not page.locator("img").count()


def test_report_command_uses_the_remembered_columns(demur, plant, show):
    demur.write("new.csv", plant[1])
    demur.ok("report -o r.html", plant[0], "new.csv")
    assert "=worn" in show(demur.folder / "r.html").inner_text("#by-class")
    demur.write("new.csv", [[row[0], *row[2:]] for row in plant[1]])
    demur.ok("report -o r.html", plant[0], "new.csv")
    assert "by-class" not in sections(show(demur.folder / "r.html"))


def test_evaluation_page_keeps_text_as_text(demur, plant, show):
    header, *rows = plant[1]
    demur.write(
        "d.csv", [[*header, "site"], *([*r, f"<img src={i % 5}>"] for i, r in enumerate(rows))]
    )
    demur.ok("evaluate d.csv --label state --id id --group site -o r.html")
    page = show(demur.folder / "r.html")
    assert sections(page) == [
        "answer",
        *["logistic", "by-class", "roc", "reliability", "risk-coverage"],
        "confusion",
        "views",
        "columns",
        "groups",
        "bounds",
        "suspects",
    ]
    assert "<img src=3>" in page.inner_text("#groups")
    assert_readable(page)
    page.set_viewport_size({"width": 380, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") <= 380


def test_status_page_marks_quarantines_and_swaps_and_keeps_names_as_text(certified, tmp_path, show):
    (model, X, y), name = certified, "<img src=x onerror=alert(1)>"
    X, monitor = [X[0], np.vstack([X[1][:100], 0 * X[1][100:]]), X[2]], Monitor(model, audit=1)
    ids = [f"{name}{row}" for row in range(500)]
    monitor.assess(X, ids)
    monitor.update(ids, np.where(np.arange(500) < 300, y, 0))
    report(
        monitor.swap(copy.copy(model).certify(*certified[1:], max_error=0.2)),
        path=tmp_path / "s.html",
    )
    page = show(tmp_path / "s.html")
    assert sections(page) == [
        "verdict",
        "answer",
        "next",
        "days",
        "confusions",
        "timelines",
        "faults",
        "promise",
        "models",
    ]
    assert f"Refuted, from about row {name}" in page.inner_text("#models")
    assert "500 labels from people" in " ".join(page.inner_text("#answer").split())
    assert [page.locator(f".timeline {part}").count() for part in (".curve", ".change")] == [3, 3]
    assert page.locator(".stay").first.bounding_box()["width"] > 400
    assert page.locator(".curve").last.bounding_box()["height"] > 30


def test_replay_page_shows_the_gates_side_by_side(demur, plant, show):
    demur.write("d.csv", plant[1])
    runs = demur.ok("replay -o r.html", plant[0], "d.csv")["replay"]
    page = show(demur.folder / "r.html")
    assert (
        page.locator(".key").all_inner_texts() == list(runs) == ["frozen", "adaptive", "refitted"]
    )
    assert page.locator(".timeline .curve").count() == 9
    assert "allowance of 746 rows" in page.inner_text("#promise")
    assert_readable(page)


def test_replay_page_gives_each_gate_its_own_bound_and_audits(demur, plant, show):
    demur.write("d.csv", plant[1])
    runs = demur.ok("replay -o r.html --max-error 0.33", plant[0], "d.csv")["replay"]
    rows = show(demur.folder / "r.html").locator("#answer tr").all()[1:]
    cells = [row.locator("td").all_inner_texts() for row in rows]
    certified = load(plant[0]).certificate_.bound
    assert [own[1] for own in cells] == [f"{certified:.0%}", "33%", "33%"]
    for own, run in zip(cells, runs.values(), strict=True):
        audits = run["labels"] - (run["rows"] - run["accepted"])
        assert own[4] == f"{audits / run['accepted']:.1%}"
