"""One stream gives the same results through Python, files and the service, however it is cut."""

import csv
from contextlib import ExitStack, closing
from itertools import pairwise

import numpy as np
import pandas as pd
import pytest

from demur import Monitor, load
from tests.command import NAMES, Server, readings
from tests.samples import Sensors, assert_same_decisions

pytestmark = pytest.mark.filterwarnings("ignore")
HEADER, *ROWS = readings(*Sensors(widths=(3, 4, 2)).draw(1200))
TABLE = pd.DataFrame(ROWS, columns=HEADER).astype(dict.fromkeys(HEADER[2:], float))
TABLE.loc[100:, "audio_1"] = 450
TABLE.loc[500:, HEADER[2:5]] += 0.7
TABLE.loc[450::2, "state"] = NAMES[0]
STAGES = [0, 400, 800, 1200]  # labels come after each


def flags(options):
    return " ".join(f"--{k}" if v is True else f"--{k} {v}" for k, v in options.items())


class Python:
    def __init__(self, demur, model, state, options):
        self.demur, self.model, self.options = demur, model, options
        self.state = demur.folder / state

    def opened(self):
        return closing(Monitor(load(self.model), state=self.state, **self.options))

    def decide(self, rows):
        with self.opened() as monitor:
            return monitor.assess(rows, rows["id"]).to_frame()

    def label(self, rows):
        with self.opened() as monitor:
            monitor.update(rows["id"], rows["state"])

    def status(self):
        with self.opened() as monitor:
            return monitor.status()

    def close(self):
        pass


class Files(Python):
    def decide(self, rows):
        rows.to_csv(self.demur.folder / "d.csv", index=False)
        line = f"predict -o out.parquet {flags(self.options)} --state"
        self.demur.ok(line, self.state, self.model, "d.csv")
        return pd.read_parquet(self.demur.folder / "out.parquet").drop(columns="id")

    def label(self, rows):
        rows[["id", "state"]].to_csv(
            self.demur.folder / "y.csv", index=False, quoting=csv.QUOTE_ALL
        )
        self.demur.ok("label", self.state, "y.csv")

    def status(self):
        status = self.demur.ok("status", self.state)
        del status["notes"]
        return status


class Service(Python):
    """`demur serve`, in a process of its own. It shares the state with the other doors."""

    def __init__(self, demur, model, state, options):
        super().__init__(demur, model, state, options)
        self.server = Server(model, self.state, flags=flags(options).split())

    def decide(self, rows):
        answers = self.server.ok("/assess", {"rows": rows.to_dict("records")})["decisions"]
        return pd.DataFrame(answers).drop(columns="id")

    def label(self, rows):
        self.server.ok("/labels", {"labels": rows[["id", "state"]].to_dict("records")})

    def status(self):
        return self.server.ok("/status")

    def close(self):
        self.server.kill()


def run(doors, cuts, seed):
    rng, frames = np.random.default_rng(seed), []
    for start, end in pairwise(STAGES):
        parts = np.split(np.arange(start, end), np.sort(rng.choice(399, cuts, replace=False) + 1))
        decided = pd.concat([rng.choice(doors).decide(TABLE.iloc[rows]) for rows in parts])
        asked = TABLE[start:end][(~decided["accepted"] | decided["audit"]).to_numpy()]
        for rows in np.array_split(rng.permutation(len(asked)), 1 + cuts):
            rng.choice(doors).label(asked.iloc[rows])
        frames.append(decided)
    return pd.concat(frames), rng.choice(doors).status()


def facts(status):
    adaptive = status["adaptive"] and {
        k: v for k, v in status["adaptive"].items() if k != "balance"
    }
    audit = status["audit"] and status["audit"]["lines"]
    most_wrong = adaptive and round(adaptive.pop("most_wrong"), 6)
    return status | {"audit": audit, "adaptive": (adaptive, most_wrong)}


@pytest.mark.parametrize("options", [{"audit": 0.3}, {"adapt": True}], ids=["fixed", "adaptive"])
def test_the_doors_agree(demur, plant, options):
    def through(name, kinds, cuts):
        # The secret of the coins is drawn when a state is made.
        Monitor(load(plant[0]), state=demur.folder / name, random_state=0, **options).close()
        with ExitStack() as stack:
            doors = [
                stack.enter_context(closing(kind(demur, plant[0], name, options))) for kind in kinds
            ]
            return run(doors, cuts, cuts)

    decisions, status = through("whole", [Python], 0)
    assert status["quarantined"] == {"audio": ["audio_1"]}
    assert "view gyro" in status["drift"]
    assert (
        status["adaptive"]["most_wrong"] > 200 if "adapt" in options else status["audit"]["broken"]
    )
    for name, kinds, cuts in (
        ("files", [Files], 1),
        ("service", [Service], 2),
        ("all", [Python, Files, Service], 3),
    ):
        other_decisions, other_status = through(name, kinds, cuts)
        assert_same_decisions(other_decisions, decisions)
        other_status.pop("overview", None)  # which only the command adds
        assert facts(other_status) == facts(status)


def test_an_audit_of_the_decisions_file_agrees_with_the_ledgers(demur, plant):
    door = Files(demur, plant[0], "s", {"audit": 0.3})
    lines = run([door], 0, 0)[1]["audit"]["lines"]
    demur.ok("export s -o all.csv")
    header, *rows = [
        list(demur.read("all.csv")[0]),
        *(own.values() for own in demur.read("all.csv")),
    ]
    demur.write("shuffled.csv", [header, *map(list, rows[::-1])])
    said = demur.run("audit", plant[0], "shuffled.csv", "--labels", "all.csv")
    assert (said.exit_code, lines[0] in said.stdout) == (3, True)
