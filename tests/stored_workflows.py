"""Fixtures of format 3 and later that the command line makes, with their states."""

import shutil

import numpy as np
import pandas as pd

from demur import load, save
from demur._views.classifier import view_scorer
from tests.command import Command
from tests.inbox.test_inbox import inbox_of
from tests.samples import tickets, vibrations, write_cases

ENCODER = "sentence-transformers/all-MiniLM-L6-v2"


def write_records(folder, scratch):
    """Text, dates, codes and an empty column, certified by segment on groups."""
    rng = np.random.default_rng(0)
    table, y = tickets(612, rng)
    codes = np.unique(y, return_inverse=True)[1]
    opened = pd.Timestamp("2020-01-01", tz="Europe/Berlin") + pd.to_timedelta(
        rng.integers(1000, size=len(y)), "D"
    )
    table = table[["message", "age"]].assign(
        topic=y,
        opened=opened,
        closed=opened + pd.to_timedelta(1 + codes + rng.integers(3, size=len(y)), "D"),
        postcode=[
            f"P{3 * n + code}" for n, code in zip(rng.integers(50, size=len(y)), codes, strict=True)
        ],
        spare="",
        site=rng.choice(["north", "south"], len(y)),
        customer=[f"c{row // 2}" for row in range(len(y))],
    )
    table[:600].to_csv(scratch / "records.csv", index=False)
    table[:60][["message", "topic"]].to_csv(scratch / "texts.csv", index=False)
    fit = "fit records.csv --label topic --group customer --segment site --max-error 0.3"
    with_encoder = f"fit texts.csv --label topic --encoder message={ENCODER}"
    for name, line in (("records", fit), ("sentences", with_encoder)):
        (own := folder / name).mkdir()
        table[600:].to_csv(own / "new.csv", index=False)
        Command(scratch).ok(f"{line} --alpha 0.2 -o", own / "model.demur")
        Command(own).ok("predict model.demur new.csv -o expected.csv")


def write_fleet(folder, scratch):
    """A log of windows, and a stream that has adapted, refitted and quarantined on one device."""
    rng, command = np.random.default_rng(0), Command(scratch)
    y = np.r_[rng.integers(2, size=150), rng.integers(3, size=450)]  # a new class, to be learnt
    samples = np.hstack(vibrations(y, 8, rng)[:, :2]).T.round(2)
    log = pd.DataFrame(samples, columns=["acc_x", "acc_y"]).assign(
        at=np.arange(len(samples)), unit=np.repeat(["a", "b"], len(samples) // 2), state=y.repeat(8)
    )
    log.loc[8 * 400 :, "acc_y"] = 0
    log.to_csv(scratch / "log.csv", index=False)
    command.ok("windows log.csv --size 8 --time at --device unit --label state -o windows.csv")
    windows = pd.read_csv(scratch / "windows.csv")
    folder.mkdir()
    windows[:150].to_csv(scratch / "train.csv", index=False)
    windows[150:580].to_csv(scratch / "first.csv", index=False)
    windows[580:].to_csv(folder / "new.csv", index=False)
    model, state = folder / "model.demur", folder / "fleet.state"
    command.ok("fit train.csv --max-error 0.3 --alpha 0.2 -o", model)
    command.ok("predict -o out.csv --adapt --refit-every 200 --state", state, model, "first.csv")
    command.ok("label", state, "first.csv")
    shutil.copy(state, scratch / "fleet.state")
    line = "predict model.demur new.csv -o expected.csv --state"
    Command(folder).ok(line, scratch / "fleet.state")


def write_photos(folder, scratch):
    """A table with a column of images, and the encoder that its model names."""
    shutil.copytree(scratch / "vit", folder / "backbone")
    write_cases(scratch, 100, 0).to_csv(scratch / "cases.csv", index=False)
    write_cases(folder, 6, 1).to_csv(folder / "new.csv", index=False)
    fit = "fit --encoder photo=backbone --max-error 0.3 --alpha 0.2 -o model.demur"
    Command(folder).ok(fit, scratch / "cases.csv")
    # A model names its encoder's folder in full, and a fixture must open anywhere.
    model = load(folder / "model.demur")
    (photo,) = view_scorer(model).encoding.derived
    object.__setattr__(photo.encoder, "name", "backbone")
    save(model, folder / "model.demur")
    Command(folder).ok("predict model.demur new.csv -o expected.csv")


def write_desks(folder, scratch):
    """A review and a stream with held rows, each partly labelled in the inbox."""
    rng, command = np.random.default_rng(0), Command(folder)
    said, score = rng.integers(5, size=1300), rng.random(1300).round(4)
    truth = np.where(rng.random(1300) < score**0.05, said, 5)
    log = pd.DataFrame({"label": said, "confidence": score, "text": "a b"}).rename_axis("id")
    folder.mkdir()
    log[:900].to_csv(folder / "log.csv")
    log.assign(truth=truth)[:900]["truth"].to_csv(folder / "truth.csv")
    log.assign(truth=truth)[900:].to_csv(scratch / "earlier.csv")
    command.ok("review log.csv --id id --min-accuracy 0.97 --state review.state")
    command.ok("reference --id id --max-error 0.1 -o model.demur", scratch / "earlier.csv")
    line = "predict model.demur log.csv --adapt --show text --state held.state -o"
    command.ok(line, scratch / "out.csv")
    for name in ("review", "held"):
        with inbox_of(folder / f"{name}.state") as desk:
            for _ in range(10):
                row = desk.next_rows("reviewer", "tab", [], [])["rows"][0]["stream_row"]
                desk.label("reviewer", row, str(truth[row - 1]))
        command.ok(f"export {name}.state -o {name}.csv")
    write_votes(folder, scratch)


def write_votes(folder, scratch):
    """A finished review in which two people had to agree, with a class that they added."""
    command, truth = Command(folder), pd.read_csv(folder / "truth.csv")
    command.ok("review log.csv --min-accuracy 0.97 --max-miss 0=0.3 --agree 2 --state votes.state")
    truth.assign(truth=0)[:1].to_csv(scratch / "slip.csv", index=False)
    command.ok("label votes.state --by third", scratch / "slip.csv")
    while command.ok("export votes.state --waiting -o", scratch / "round.csv")["rows"]:
        truth.merge(pd.read_csv(scratch / "round.csv")["id"]).to_csv(
            scratch / "back.csv", index=False
        )
        for name in ("first", "second"):
            command.ok(f"label votes.state --by {name}", scratch / "back.csv")
    command.ok("export votes.state -o votes.csv")
