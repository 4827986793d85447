"""All of a row can be seen: its images, channels and readings."""

import shutil

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from demur._data.images import pixels
from tests.command import Command
from tests.inbox.test_cards import file_of, image_in
from tests.inbox.test_inbox import inbox_of
from tests.stream.test_holding import log


def test_images_move_with_the_state_and_a_sentence_is_no_image(tmp_path):
    (tmp_path / "old" / "data").mkdir(parents=True)
    Image.new("L", (4, 3)).save(tmp_path / "old" / "data" / "a.png")
    X = log(3, 1)[0].assign(photo="a.png", text="It fails, see error.png")
    X.to_csv(tmp_path / "old" / "data" / "log.csv", index=False)
    Command(tmp_path / "old").ok("review data/log.csv --state s --min-accuracy 0.99")
    shutil.move(tmp_path / "old", tmp_path / "new")
    with inbox_of(tmp_path / "new" / "s") as inbox:
        shown = {part.pop("name"): part for part in inbox.own_row("me", 1)["context"]}
    assert image_in(shown["photo"]["image"]).size == (4, 3)
    assert shown["text"] == {"text": "It fails, see error.png"}


def greys(content):
    return np.asarray(image_in(pixels.preview(content)).convert("L")).ravel().tolist()


def test_deep_scans_keep_their_contrast_and_their_sense():
    with_a_gap = Image.fromarray(np.float32([[-1000, np.nan, -999]]))
    assert greys(file_of(with_a_gap, "TIFF")) == [0, 0, 255]
    scan = file_of(Image.fromarray(np.uint16([[0, 60000]])), "TIFF")
    black_is_zero = b"\x06\x01\x03\x00\x01\x00\x00\x00\x01\x00"
    assert greys(scan) == [0, 255]
    assert greys(scan.replace(black_is_zero, black_is_zero[:-2] + b"\0\0")) == [255, 0]


def machine_log(rng, n_windows):
    """Return 13 channels in windows of 16 samples. The last has a quarter of the others' rate."""
    state = np.repeat(np.arange(n_windows) // 10 % 2, 16)
    samples = rng.normal(size=(len(state), 13)) * (1 + 2 * state[:, None])
    samples[np.arange(len(state)) % 4 > 0, 12] = np.nan
    frame = pd.DataFrame(samples, columns=[f"acc_{letter}" for letter in "abcdefghijklm"])
    return frame.assign(time=pd.date_range("2025", periods=len(state), freq="100ms"), state=state)


@pytest.mark.filterwarnings("ignore")
def test_each_channel_is_drawn_under_its_own_name_in_the_inbox_and_the_report(demur, inbox, rng):
    machine_log(rng, 240).to_csv(demur.folder / "train.csv", index=False)
    machine_log(rng, 2).eval("acc_c = acc_c * 1e6").to_csv(demur.folder / "new.csv", index=False)
    for name in ("train", "new"):
        demur.ok(f"windows {name}.csv --size 16 --time time --label state -o {name}.npz")
    demur.ok("fit train.npz --label state --head kernel -o m")
    demur.ok("report m new.npz -o r.html")
    report = (demur.folder / "r.html").read_text("utf-8")
    assert "<td>acc_c" in report
    assert ", channel" not in report

    demur.ok("predict m new.npz --state s -o out.csv")
    inbox.serve()
    page = inbox.open("me")
    page.locator("#work").wait_for()
    headings = page.locator("#measures h3").all_inner_texts()
    assert [words[:5] for words in headings] == [f"acc_{letter}" for letter in "abcdefghijklm"]
    flagged = demur.column("out.csv", "flagged_views")[0].split(";")
    assert "acc, channel 2" in flagged
    assert len(flagged) < 13
    marked = [f"acc, channel {at}" for at, words in enumerate(headings) if "distrusted" in words]
    assert marked == flagged
    assert page.locator(".signal path").last.get_attribute("d").count("L") == 3
    assert page.locator(".axis span").all_inner_texts() == ["0", "0.75", "1.5 s"]


@pytest.mark.filterwarnings("ignore")
def test_a_receipt_is_enlarged_and_all_readings_and_whole_words_show_on_a_phone(demur, inbox, rng):
    Image.new("RGBA", (400, 3200)).save(demur.folder / "receipt.png")
    y = np.arange(60) % 2
    table = pd.DataFrame(rng.normal(size=(60, 210)) + y[:, None]).add_prefix("x_")
    table.assign(kind=np.array(["reimbursement", "Commonwealths"])[y]).to_csv(
        demur.folder / "train.csv", index=False
    )
    table[:2].assign(scan="receipt.png").to_csv(demur.folder / "new.csv", index=False)
    demur.ok("fit train.csv --label kind --head kernel -o m")
    demur.ok("predict m new.csv --state s --show scan -o out.csv")
    inbox.serve()
    page = inbox.open("me")
    page.set_viewport_size({"width": 390, "height": 800})
    page.get_by_role("button", name="Show 10 more readings").click()
    page.wait_for_function("() => document.querySelectorAll('.readings tr').length == 210")
    heights = page.locator("#choices span").evaluate_all("all => all.map(one => one.clientHeight)")
    assert len(heights) == 2
    assert max(heights) < 30
    picture = page.get_by_alt_text("scan of this row")
    assert picture.evaluate("image => getComputedStyle(image).backgroundImage") != "none"
    picture.click()
    page.wait_for_function("() => document.querySelector('#zoom img').naturalHeight == 3200")
    assert page.get_by_alt_text("scan, enlarged").bounding_box()["width"] > 350
