"""The queries that only the upgrade of an earlier state needs."""

from collections.abc import Iterator

from demur._core.arrays import Matrix
from demur._store.model_file import from_bytes
from demur._stream.database import Database


def truths_with_labellers(database: Database) -> list[tuple[int, str, str | None, float | None]]:
    """Return the number, label, labeller and time of each labelled row that is not pruned."""
    return database.run(
        "SELECT number, truth, labelled_by, labelled_at FROM rows "
        "WHERE truth IS NOT NULL AND id IS NOT NULL ORDER BY labelled_at, number"
    )


def has_own_ids(database: Database) -> bool:
    return bool(database.run("SELECT 1 FROM rows WHERE id != CAST(number AS TEXT) LIMIT 1"))


def truths_of(database: Database, version: int) -> dict[int, str]:
    sql = "SELECT number, truth FROM rows WHERE decider = ? AND truth IS NOT NULL"
    return dict(database.run(sql, version))


def journal_of_version_1(database: Database) -> list[Matrix]:
    stored = database.run("SELECT rows FROM journal ORDER BY number")
    return [from_bytes(table, database.path) for (table,) in stored]


def decisions_of_version_1(database: Database) -> Iterator[tuple[int, str, bytes, str, str | None]]:
    return database.each(
        "SELECT number, id, readings, answer, truth FROM decisions ORDER BY number"
    )


def drop_version_1(database: Database) -> None:
    database.run("DROP TABLE decisions")
    database.run("DROP TABLE journal")
    database.run("DELETE FROM kept WHERE name NOT IN ('model', 'classes')")
