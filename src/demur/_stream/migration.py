"""From the service's state of version 1. It happens in one transaction, or not at all."""

import json
from dataclasses import replace

from demur._store.model_file import from_bytes
from demur._stream.auditor import Auditor
from demur._stream.following import Lately
from demur._stream.handover import START, hand_over, models_of
from demur._stream.ledger import Entry, answer_as_json
from demur._stream.sampling import NO_MARKING
from demur._stream.stream import Stream


def from_version_1(stream: Stream) -> None:
    ledger = stream.needed_ledger()
    database, options = ledger.database, stream.options
    ledger.create()
    stream.options = replace(options, refit_every=None)  # it may be for the model to swap in
    hand_over(stream, models := models_of(database.kept("model")), START)
    stream.options, follower, predictor = options, models.follower, models.given_predictor
    lately = Lately(quarantine) if (quarantine := database.kept("watch")) else follower.start()
    for (rows,) in database.run("SELECT rows FROM journal ORDER BY number"):
        cells = predictor.scorer.schema.from_table(from_bytes(rows, database.path))
        lately = follower.follow(lately, cells).lately
    stream.advance(lately, None)

    auditor: Auditor = stream.auditor
    id_name, outcomes = (predictor.source and predictor.source.id) or "id", dict[str, int]()
    code_of = {label: code for code, label in enumerate(predictor.scorer.classes.tolist())}
    by_group = bool(predictor.certificate and predictor.certificate.unit == "groups")
    named = {"certificate": predictor.certificate.id} if predictor.certificate else {}
    markings = set[bool]()

    def entry(number: int, name: str, digest: bytes, stored: str, truth: str | None) -> Entry:
        answer = json.loads(stored)
        answer = {"id": answer.pop(id_name)} | answer | named | {"stream_row": number}
        accepted, mark = answer.get("accepted", False), int(answer.get("audit", NO_MARKING))
        outcome = answer.get("why_referred", "no certificate") or "accepted"
        outcomes[outcome] = outcomes.get(outcome, 0) + 1
        markings.add(mark != NO_MARKING)
        decided = (
            code_of[answer["label"]],
            0,
            accepted,
            mark == 1 or not accepted,
            mark,
            not by_group,
        )
        return Entry(
            number,
            auditor.number,
            *decided,
            None,
            None,
            name,
            digest,
            None,
            truth,
            answer_as_json(answer),
        )

    old = database.each("SELECT number, id, readings, answer, truth FROM decisions ORDER BY number")
    ledger.add(entry(*row) for row in old)
    for marked in markings:
        auditor.note_basis(marked, False)
    auditor.after_decisions(stream.last_row)
    stream.remember(
        outcomes=outcomes,
        labels=database.kept("labelled") or 0,
        waiting=ledger.count_waiting(),
        refuted=bool((verdict := auditor.verdict()) and verdict.broken),
    )
    database.run("DROP TABLE decisions")
    database.run("DROP TABLE journal")
    database.run("DELETE FROM kept WHERE name != 'model'")
