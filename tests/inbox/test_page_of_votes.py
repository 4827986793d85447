"""Several people in Chromium, who must agree."""

import pandas as pd
from playwright.sync_api import expect

from tests.inbox.pages import give, log_of, shown_row


def test_three_people_finish_a_review_through_a_dispute_and_a_restart(demur, inbox):
    log = log_of(6).assign(label="dog")
    server = inbox.start(log, "--min-accuracy 0.99 --agree 2 --classes <i>cat</i>,dog,owl")
    votes = set()

    def work_through(name, page, label_of):
        page.locator("#work:visible, #rest:visible").wait_for()
        while page.locator("#work").is_visible():
            row = shown_row(page)
            assert (name, row) not in votes
            assert page.inner_text("#row-name") == f"Row r{row}"
            assert not page.locator("#others").is_visible()
            assert "suggested" not in page.inner_text("#choices")
            votes.add((name, give(page, label_of(row))))

    ann = inbox.open("ann")
    work_through("ann", ann, lambda row: "dog")
    expect(ann.locator("#rest-title")).to_have_text("Another person is needed")
    bob = inbox.open("bob")
    first = give(bob, "owl")
    server.kill()
    inbox.serve(port=server.port)
    second = give(bob, "owl")
    work_through("bob", bob, lambda row: "dog")
    expect(bob.locator("#rest-words")).to_contain_text("voted on the 2 rows left")

    bob.get_by_role("link", name="Disputes (2)").click()
    dispute = bob.locator("#disputes-list button").filter(
        has=bob.get_by_text(f"r{first}", exact=True)
    )
    expect(dispute).to_contain_text("You: owl; ann: dog")
    dispute.click()
    expect(bob.locator("#others")).to_contain_text("ann: dog")
    give(bob, "dog")
    expect(bob.locator("#disputes-list button")).to_have_count(1)

    eve = inbox.open("eve")
    assert shown_row(eve) == second
    expect(eve.get_by_role("link", name="Disputes")).to_be_hidden()
    work_through("eve", eve, lambda row: "owl")
    with eve.expect_download() as download:
        eve.click("#finished")
    finished = pd.read_csv(download.value.path())
    assert finished.final_label.tolist() == ["owl" if row == second else "dog" for row in range(6)]

    eve.get_by_role("link", name="Status").click()
    expect(eve.locator("#agreement")).to_contain_text("same label on 66.7% of 6 rows")
    expect(eve.locator("#agreement-by-labeller td:first-child")).to_have_text(["ann", "bob"])
    expect(eve.locator("#agreement-by-class td:first-child")).to_have_text(["dog", "owl"])
