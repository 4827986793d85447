"""In Chromium: a label is what the person meant, and nobody is stuck."""

import pytest
from playwright.sync_api import expect

from tests.inbox.pages import give, labels, log_of, shown_row


def truths(demur, state="s"):
    return {int(name[1:]): row["truth"] for name, row in labels(demur, state).items()}


def test_a_digit_saves_its_own_number_and_a_double_press_one_row(demur, inbox):
    inbox.start(log_of(200, range(1, 11)).drop(columns="truth"))
    page = inbox.open("me", is_patient=True)
    page.evaluate("window.now = 1e9; performance.now = () => now")
    first = shown_row(page)
    page.evaluate("now += 1000")
    page.keyboard.press("7")
    expect(page.locator("#row-name")).not_to_have_text(f"Row r{first}")
    second = shown_row(page)
    page.evaluate("now += 200")
    page.keyboard.press("7")
    page.get_by_role("button", name="7").click()
    page.evaluate("now += 1000")
    assert give(page, "10") == second
    assert truths(demur) == {first: "7", second: "10"}


def test_the_search_takes_what_was_meant_and_a_new_class_is_confirmed(demur, inbox):
    inbox.start(log_of(200, ["pto_request_status", "pto_request", "credit_limit", "ingredients"]))
    page = inbox.open("me")
    colleague = inbox.open("you")
    meant = {"pto request": "pto_request", "credit-limit": "credit_limit", "ingre": "ingredients"}
    given = {give(page, typed): label for typed, label in meant.items()}

    page.keyboard.type("x")
    page.keyboard.press("Backspace")
    row = shown_row(page)
    page.keyboard.press("1")  # an emptied box leaves the keys to the page
    expect(page.locator("#row-name")).not_to_have_text(f"Row r{row}")
    given[row] = "credit_limit"

    page.keyboard.type("tpyo")
    page.keyboard.press("Enter")
    page.get_by_role("button", name="Go back").click()
    assert truths(demur) == given
    page.press("#search", "Escape")
    typo = give(page, "tpyo", is_new=True)
    colleague.keyboard.type("tp")
    expect(colleague.get_by_role("option").first).to_have_text("tpyo")
    page.keyboard.press("ArrowLeft")
    expect(page.locator("#row-name")).to_have_text(f"Row r{typo}")
    page.keyboard.type("tp")
    expect(page.get_by_role("option")).to_have_text(["Add the new class “tp”"])


def test_a_long_answer_is_confirmed_and_an_edit_keeps_its_lines(demur, inbox):
    log = log_of(100).assign(label=[f"{n}\nsecond line {'x' * 1500}" for n in range(100)])
    inbox.start(log)
    page = inbox.open("me")
    confirmed = give(page, "")
    typed = give(page, "12.50")
    page.keyboard.press("=")
    page.keyboard.press("Shift+Enter")
    edited = give(page, "third")
    expected = {confirmed: log.label[confirmed], edited: f"{log.label[edited]}\nthird"}
    assert truths(demur) == expected | {typed: "12.50"}


def test_undo_waits_for_a_slow_save_and_its_trouble_stays_in_sight(demur, inbox):
    inbox.start(log_of(100).assign(text="line\n" * 200))
    page = inbox.open("me")
    row = shown_row(page)
    page.route("**/inbox/label", lambda route: route.abort())
    page.evaluate("scrollTo(0, 2000)")
    page.keyboard.press("2")
    expect(page.get_by_role("alert")).to_be_in_viewport()
    page.keyboard.press("ArrowLeft")
    page.unroute("**/inbox/label")
    expect(page.locator("#last")).to_have_text(f"Undone: r{row}")
    assert truths(demur) == {}


def test_an_unsent_label_waits_for_its_own_review_and_replaces_no_correction(demur, inbox):
    server = inbox.start(log_of(100))
    inbox.review(log_of(100), state="other")
    page = inbox.open("me")
    row = shown_row(page)
    page.route("**/inbox/label", lambda route: route.abort())
    page.keyboard.press("2")
    expect(page.get_by_role("alert")).to_contain_text("not saved yet")
    server.kill()
    server = inbox.serve("other", port=server.port)
    page.unroute("**/inbox/label")
    expect(page.get_by_role("alert")).to_contain_text("another review")
    page.reload()
    shown_row(page)
    server.kill()

    demur.write("fix.csv", [["id", "truth"], [f"r{row}", "owl"]])
    demur.ok("label s fix.csv --by me")
    inbox.serve(port=server.port)
    page.reload()
    expect(page.get_by_role("alert")).to_contain_text("corrected since")
    assert (truths(demur), truths(demur, "other")) == ({row: "owl"}, {})


def test_status_takes_any_token_and_no_name_and_one_can_sign_out(demur, inbox):
    token = "grün\N{EN DASH}\N{CYRILLIC SMALL LETTER ZHE}"
    inbox.start(log_of(100), token=token)
    page = inbox.open(token="wrong\N{EN DASH}", page_name="status")
    expect(page.get_by_role("alert")).to_contain_text("not accepted")
    page.get_by_label("Token").fill(token)
    page.keyboard.press("Enter")
    with page.expect_download() as download:
        page.get_by_role("link", name="Download this page").click()
    assert "demur inbox" not in page.inner_text("#next")
    assert "<code>demur inbox</code>" in download.value.path().read_text("utf-8")
    assert not (demur.folder / ".s.leases").exists()

    page.get_by_role("link", name="Start labelling").click()
    page.get_by_label("Your name").fill("me")
    page.keyboard.press("Enter")
    row = shown_row(page)
    page.click("#who")
    page.get_by_role("button", name="Cancel").click()
    assert shown_row(page) == row
    page.click("#who")
    page.get_by_role("button", name="Sign out", exact=True).click()
    expect(page.get_by_label("Token")).to_be_visible()
    assert page.evaluate("Object.keys(localStorage)") == []


@pytest.mark.filterwarnings("ignore")
def test_a_review_that_missed_its_target_does_not_end_as_a_success(demur, inbox):
    inbox.start(log_of(3).assign(label="dog"), "--min-accuracy 0.99")
    demur.write("none.csv", [["id", "truth"], *([f"r{row}", ""] for row in range(3))])
    while not demur.ok("status s")["review"]["done"]:
        demur.ok("label s none.csv --give-up")
    page = inbox.open("me")
    expect(page.locator("#rest-title")).to_have_text("The target is not met")
    expect(page.locator("#progress-words")).to_have_text("Stopped · 0 given · 3 given up")
    expect(page.locator("#finished")).to_be_hidden()
    page.get_by_role("link", name="Status").click()
    expect(page.locator("#answer")).to_contain_text("0 labels from people")
    expect(page.locator("#answer")).to_contain_text("3 rows given up")
