"""The ledger's tables of votes: every label as a person gave it, and the rows that want another."""

import json
from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import groupby

from demur._review.votes import Vote, person
from demur._stream.database import Database

AMONG = "IN (SELECT value FROM json_each(?))"
_VOTED = "EXISTS (SELECT 1 FROM votes WHERE votes.number = wanted.number AND person = ?)"


class VoteTable:
    """`votes` only grows, but for an undo or pruning: a correction is one more vote.

    `wanted` has the rows that are disputed, and those that were drawn for a second opinion.
    `added_classes` has the classes that no model has and some vote does.
    """

    def __init__(self, database: Database) -> None:
        self._database = database
        self._run = database.run

    def histories(self, numbers: Iterable[int]) -> dict[int, list[Vote]]:
        """Return each row's votes, oldest first. A row with none has an empty list."""
        sql = f"SELECT number, labeller, label, weight FROM votes WHERE number {AMONG}"
        histories = defaultdict(list)
        for number, *vote in self._run(f"{sql} ORDER BY +serial", json.dumps(list(numbers))):
            histories[number].append(Vote(*vote))
        return histories

    def histories_of_several(self) -> Iterator[list[Vote]]:
        """Yield the votes of each row on which more than one person has voted."""
        votes = self._database.each(
            "SELECT number, labeller, label, weight FROM votes WHERE number IN (SELECT number "
            "FROM votes GROUP BY number HAVING min(person) != max(person)) ORDER BY number, serial"
        )
        for _, rows in groupby(votes, lambda row: row[0]):
            yield [Vote(*row[1:]) for row in rows]

    def add(self, votes: Iterable[tuple[int, Vote, float | None]]) -> None:
        """Store votes, each given with its row's number and its time."""
        rows = ((number, person(vote.by), *vote, at) for number, vote, at in votes)
        self._database.run_for("INSERT INTO votes VALUES (NULL, ?, ?, ?, ?, ?, ?)", rows)

    def drop_own(self, number: int, by: str) -> None:
        self._run("DELETE FROM votes WHERE number = ? AND person = ?", number, person(by))
        self.drop_unused_classes()

    def drop(self, numbers: list[int]) -> None:
        for table in ("votes", "wanted"):
            self._run(f"DELETE FROM {table} WHERE number {AMONG}", json.dumps(numbers))
        self.drop_unused_classes()

    def voted_rows(self, only_unsettled: bool) -> list[int]:
        sql = "SELECT DISTINCT number FROM votes JOIN rows USING (number) WHERE truth IS NULL OR ?"
        return [number for (number,) in self._run(sql, not only_unsettled)]

    def latest_by(self, by: str, most: int, skipped: int) -> list[tuple[int, str, float]]:
        """Return the row, label and time of a person's last vote on each row, newest first."""
        return self._run(
            "SELECT number, label, at FROM votes AS own WHERE person = ?1 AND person != '' "
            "AND serial = (SELECT max(serial) FROM votes INDEXED BY votes_by_row WHERE number = "
            "own.number AND person = ?1) ORDER BY serial DESC LIMIT ?2 OFFSET ?3",
            person(by),
            most,
            skipped,
        )

    # Rows that want another vote

    def set_wanted(
        self, numbers: list[int], disputed: list[int], second_opinions: list[int]
    ) -> None:
        """Note which of these rows are disputed, and which want a second opinion."""
        self._run(f"DELETE FROM wanted WHERE number {AMONG}", json.dumps(numbers))
        rows = [(number, True) for number in disputed]
        rows += [(number, False) for number in second_opinions]
        self._database.run_for("INSERT INTO wanted VALUES (?, ?)", rows)

    def count_disputed(self) -> int:
        return int(self._run("SELECT count(*) FROM wanted WHERE is_disputed = 1")[0][0])

    def disputed_by(self, by: str, most: int, skipped: int) -> list[int]:
        """Return the disputed rows on which this person has voted."""
        sql = f"SELECT number FROM wanted WHERE is_disputed = 1 AND {_VOTED} ORDER BY number"
        rows = self._run(f"{sql} LIMIT ? OFFSET ?", person(by), most, skipped)
        return [number for (number,) in rows]

    def count_disputed_by(self, by: str) -> int:
        sql = f"SELECT count(*) FROM wanted WHERE is_disputed = 1 AND {_VOTED}"
        return int(self._run(sql, person(by))[0][0])

    def next_wanted(self, by: str, is_disputed: bool, excluded: list[int]) -> list[int]:
        """Return the first dispute, or second opinion, that this person can give a vote to."""
        sql = (
            f"SELECT number FROM wanted WHERE is_disputed = ? AND number NOT {AMONG} "
            f"AND NOT {_VOTED} ORDER BY number LIMIT 1"
        )
        return [
            number for (number,) in self._run(sql, is_disputed, json.dumps(excluded), person(by))
        ]

    def is_wanted(self, number: int) -> bool:
        return bool(self._run("SELECT 1 FROM wanted WHERE number = ?", number))

    # Classes that labels have added

    def added_classes(self) -> list[str]:
        return [name for (name,) in self._run("SELECT name FROM added_classes ORDER BY rowid")]

    def add_classes(self, names: Iterable[str]) -> None:
        rows = ((name,) for name in names)
        self._database.run_for("INSERT OR IGNORE INTO added_classes VALUES (?)", rows)

    def drop_unused_classes(self) -> None:
        """Drop those that only corrected votes have, so that a slip does not stay a class."""
        if self.added_classes():
            self._run(
                "DELETE FROM added_classes WHERE name NOT IN (SELECT label FROM votes AS own "
                "WHERE label IN added_classes AND NOT EXISTS (SELECT 1 FROM votes WHERE number = "
                "own.number AND serial > own.serial AND person IN (own.person, '')))"
            )
