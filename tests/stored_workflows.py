"""Fixtures of format 3 and later that the command line makes: records, and a fleet that adapts."""

import shutil

import numpy as np
import pandas as pd

from tests.command import Command
from tests.samples import tickets, vibrations

ENCODER = "sentence-transformers/all-MiniLM-L6-v2"


def write_records(folder, scratch):
    """Text, dates, codes and an empty column, certified by segment on groups."""
    rng = np.random.default_rng(0)
    table, y = tickets(612, rng)
    codes = np.unique(y, return_inverse=True)[1]
    opened = pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(1000, size=len(y)), "D")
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
