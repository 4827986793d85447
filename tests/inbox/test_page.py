"""The inbox in Chromium, end to end."""

import re

import pandas as pd
from PIL import Image
from playwright.sync_api import expect

from demur._stream.sampling import second_opinion_draws
from tests.inbox.pages import CLASSES, MARKUP, enter, give, labels, log_of, shown_row


def test_two_people_take_a_log_to_its_finished_file_across_a_restart(demur, inbox):
    log = log_of(400)
    server = inbox.start(log, flags=[])
    pages = {name: inbox.open(name) for name in ("first", "<second>")}
    first = pages["first"]
    expect(first.locator("#progress-words")).to_contain_text(re.compile(r"About \d+ to \d+ labels"))
    assert first.inner_text(".text") == MARKUP
    given = {}
    row = give(first, "a new <class>", is_new=True)
    log.loc[row, "truth"] = "a new <class>"
    given[f"r{row}"] = "first"
    pages["<second>"].reload()
    while not first.locator("#finished").is_visible():
        for name, page in pages.items():
            if not page.locator("#work").is_visible():
                page.wait_for_timeout(50)
                continue
            row = shown_row(page)
            is_second_opinion = f"r{row}" in given
            if is_second_opinion:
                assert given[f"r{row}"] != name
                assert second_opinion_draws([row + 1])[0] < 0.05
            given.setdefault(f"r{row}", name)
            # An added class may first need the server's list, and is then not yet sent.
            if len(given) >= 12 and not inbox.servers[1:] and log.truth[row] in CLASSES:
                server.kill()
                enter(page, log.truth[row])
                expect(page.get_by_role("alert")).to_contain_text("not saved yet")
                assert shown_row(page) == row
                server = inbox.serve(port=server.port)
                expect(page.locator("#last")).to_contain_text(f"Saved r{row}:")
                expect(page.get_by_role("alert")).to_be_hidden()
                expect(page.locator("#row-name")).not_to_have_text(f"Row r{row}")
            else:
                give(page, log.truth[row])

    assert len(inbox.servers) == 2
    assert f"Of 400 rows, {len(given)} were labelled" in first.inner_text("#rest-words")
    with first.expect_download() as download:
        first.click("#finished")
    finished = pd.read_csv(download.value.path(), index_col="id")
    assert finished.labelled_by.dropna().to_dict() == given
    assert pd.to_datetime(finished.labelled_at).count() == len(given)
    is_right = finished.final_label.to_numpy() == log.truth
    assert is_right[~finished.accepted.to_numpy()].all()
    assert is_right.mean() >= 0.9
    counted = (finished.final_label == "a new <class>").mean()
    line = first.locator("#rest-shares tr", has_text="a new <class>")
    expect(line.locator("td").nth(2)).to_have_text(f"{counted:.1%}")
    first.get_by_role("link", name="Status").click()
    expect(first.locator("#verdict")).to_contain_text("The target is met.")
    expect(first.locator("#status-page .shares")).to_contain_text("These are measurements")
    assert "a new <class>" in first.inner_text("#new-classes")
    assert first.title() == "demur inbox"


def test_undo_skip_giving_up_and_looking_back(demur, inbox):
    inbox.start(log_of(400))
    page = inbox.open("me")
    slip = give(page, "dog")
    page.keyboard.press("ArrowLeft")
    expect(page.locator("#row-name")).to_have_text(f"Row r{slip}")
    assert labels(demur) == {}
    give(page, "owl")

    skipped = shown_row(page)
    page.keyboard.press("ArrowRight")
    expect(page.locator("#row-name")).not_to_have_text(f"Row r{skipped}")
    given_up = shown_row(page)
    page.keyboard.press("?")
    expect(page.get_by_role("dialog")).to_contain_text("counts as wrong in the finished file")
    page.keyboard.press("Enter")
    expect(page.locator("#last")).to_have_text(f"Saved r{given_up}: cannot tell")

    page.get_by_role("link", name="My labels").click()
    page.get_by_role("button", name="owl").click()
    expect(page.locator("#row-name")).to_contain_text("which you labelled: owl")
    give(page, "dog")
    assert {name: row["truth"] for name, row in labels(demur).items()} == {f"r{slip}": "dog"}
    facts = demur.ok("status s")["review"]
    assert (facts["labelled"], facts["given_up"]) == (1, 1)


def test_a_label_outlives_a_lost_connection_and_a_closed_tab(demur, inbox):
    inbox.start(log_of(400), token="secret")
    page = inbox.open("me", token="wrong")
    expect(page.get_by_role("alert")).to_contain_text("not accepted")
    page.get_by_label("Token").fill("secret")
    page.keyboard.press("Enter")
    row = shown_row(page)
    page.route("**/inbox/label", lambda route: route.abort())
    page.keyboard.press("2")
    expect(page.get_by_role("alert")).to_contain_text("not saved yet")
    again = page.context.new_page()
    url = page.url
    page.close()
    again.goto(url)
    assert shown_row(again) != row
    assert labels(demur)[f"r{row}"]["truth"] == "dog"


def test_typing_finds_a_class_among_a_thousand_and_images_fit_a_phone(demur, inbox):
    log = log_of(6000, [f"class_{number}" for number in range(1000)]).assign(photo="a b.png")
    Image.new("RGB", (900, 300), "red").save(demur.folder / "a b.png")
    inbox.start(log, flags=["--suggestions"])
    page = inbox.open("me")
    page.set_viewport_size({"width": 340, "height": 640})
    row = shown_row(page)
    assert page.locator("#choices span").first.inner_text() == log.label[row]
    assert page.locator("#choices button").count() == 9
    expect(page.get_by_alt_text("photo of this row")).to_have_js_property("naturalWidth", 900)
    assert page.evaluate("document.documentElement.scrollWidth") <= 340
    give(page, "ss 777")
    assert labels(demur)[f"r{row}"]["truth"] == "class_777"


def test_a_free_answer_is_corrected_in_place(demur, inbox):
    log = log_of(400).assign(label=[f"INV-{number}" for number in range(400)])
    inbox.start(log)
    page = inbox.open("me")
    row = shown_row(page)
    assert page.locator("#choices span").all_inner_texts() == [f"INV-{row}"]
    page.keyboard.press("=")
    give(page, "/b")
    assert labels(demur)[f"r{row}"]["truth"] == f"INV-{row}/b"
