"""States of earlier versions, and monitors that were saved without a ledger, as today's states."""

import json
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any

from demur._core.class_list import ClassList
from demur._core.labels import UNLABELLED, is_open
from demur._core.paths import replacing
from demur._core.spelling import as_text, is_no_answer, matched
from demur._gate.estimator import GatedEstimator, forget_training_rows, predictor_of
from demur._gate.predictor import Predictor
from demur._review.votes import NOBODY, Vote
from demur._store.model_file import load
from demur._stream import old_tables
from demur._stream.auditor import Auditor
from demur._stream.database import Database, alone_with, is_database
from demur._stream.deployment import RecentWindow
from demur._stream.entries import Entry, blanks_of, decision_as_json
from demur._stream.ledger import Ledger
from demur._stream.sampling import NO_MARKING
from demur._stream.state import START, SavedMonitor, StreamState, is_same_model, refuse_other_model

_BATCH_ROWS = 10_000


def from_saved_monitor(path: Path, model: GatedEstimator | None) -> tuple[StreamState, Ledger]:
    """Read a saved monitor into a temporary ledger. It must be of `model`, if that is given."""
    saved = load(path)
    if not isinstance(saved, SavedMonitor):
        raise ValueError(f"{path} is no state file of `demur predict` or `demur serve`.")
    if model is not None and not is_same_model(model, saved.model):
        refuse_other_model(path)
    ledger = Ledger(Database(None))
    ledger.create()
    saved.copy_devices_to(ledger.devices)
    state = saved.resumed()
    return state.hand_over(state.deployment, START, ledger, None), ledger


def convert_if_saved_monitor(path: Path, model: GatedEstimator | None) -> None:
    if not path.exists() or is_database(path):
        return
    with alone_with(path, "upgrading"):
        if not is_database(path):  # another process may have been first
            with replacing(path) as scratch:
                state, ledger = from_saved_monitor(path, model)
                state.write_copy(ledger, scratch)


def upgrade_from_version_1(ledger: Ledger) -> StreamState:
    """Move the rows of a version 1 state into today's tables, in the caller's transaction."""
    ledger.create()
    state = SavedMonitor(ledger.kept("model")).resumed()
    deployment = state.deployment
    state = state.hand_over(deployment, START, ledger, None)
    quarantine = ledger.kept("watch")
    window = RecentWindow(quarantine) if quarantine else state.window
    for table in old_tables.journal_of_version_1(ledger.database):
        window = deployment.follow(window, deployment.predictor.scorer.layout.from_table(table))[1]
    state = replace(state, window=window)

    auditor = Auditor(ledger, state.progress.version)
    outcomes = Counter[str]()
    markings = set[bool]()

    def entries() -> Iterator[Entry]:
        for old in old_tables.decisions_of_version_1(ledger.database):
            entry, outcome = _entry(deployment.predictor, auditor.number, *old)
            outcomes[outcome] += 1
            markings.add(entry.mark != NO_MARKING)
            yield entry

    rows = entries()
    while batch := list(islice(rows, _BATCH_ROWS)):
        ledger.add_rows(dict(zip(Entry._fields, zip(*batch, strict=True), strict=True)))
    _code_truths(ledger)
    for marked in markings:
        auditor.store_basis(marked, grouped=False)
    auditor.seal_full_blocks(state.last_row)
    source = deployment.predictor.source
    progress = replace(
        state.progress,
        outcomes=dict(outcomes),
        labels=ledger.kept("labelled") or 0,
        waiting=ledger.count_rows("waiting"),
        refuted=auditor.is_refuted(),
        id_column=(source and source.id) or "id",
        blanks=_blanks_in(ledger),
    )
    _store_truths_as_votes(ledger)
    old_tables.drop_version_1(ledger.database)
    return state.with_progress(progress)


def upgrade_from_version_2(ledger: Ledger) -> None:
    """Add what version 3 brought to a state's tables, in the caller's transaction."""
    ledger.add_columns_of_version_3()
    if refitted := ledger.kept("refitted"):  # it held copies of rows, which nothing reads or prunes
        forget_training_rows(refitted)
        ledger.keep("refitted", refitted)
    _code_truths(ledger)
    progress = ledger.required("memory")
    if progress.policy:
        numbers = [number for number in ledger.version_numbers() if ledger.version(number).adaptive]
        right, errors = zip(*map(ledger.accepted_counts, numbers), strict=True)
        progress.policy.balance.known_right = sum(right)
        progress.policy.balance.estimated_errors = sum(errors)
        ledger.keep("memory", progress)


def upgrade_from_version_3(ledger: Ledger) -> None:
    """Give a state its class list and its votes, in the caller's transaction."""
    ledger.add_tables_of_version_4()
    versions = list(map(ledger.version, ledger.version_numbers()))
    class_list = ClassList([])
    for version in versions:
        class_list = class_list.extended(version.class_list.names)
    if is_open(versions[-1].classes):  # its models named only the common answers
        counts = Counter({as_text(said): count for said, count in ledger.count_answers()})
        answers = (text for text in counts.elements() if not is_no_answer(text))
        class_list = ClassList.of_log(answers, named=class_list.names)
    ledger.keep("classes", class_list)
    _store_truths_as_votes(ledger)
    progress = ledger.required("memory")
    source = predictor_of(ledger.required("model")).source
    usual_name = "id" if old_tables.has_own_ids(ledger.database) else None
    id_column = (source and source.id) or usual_name
    ledger.keep("memory", replace(progress, id_column=id_column, blanks=_blanks_in(ledger)))


def _blanks_in(ledger: Ledger) -> dict[str, Any]:
    blanks: dict[str, Any] = {}
    for decision in ledger.every_decision():
        if not decision.keys() <= blanks.keys():
            blanks |= blanks_of({name: [cell] for name, cell in decision.items()})
    return {name: blank for name, blank in blanks.items() if name != "id"}


def _store_truths_as_votes(ledger: Ledger) -> None:
    """Make each label one vote, which settles its row."""
    class_list = ledger.class_list()
    rows = old_tables.truths_with_labellers(ledger.database)
    labels = [truth for _, truth, _, _ in rows]
    if not class_list.is_free:
        labels = class_list.spelt(labels).tolist()
        ledger.votes.add_classes(sorted(set(labels) - {"", *class_list.names}))
    ledger.votes.add(
        (number, Vote(by or NOBODY, label), at)
        for (number, _, by, at), label in zip(rows, labels, strict=True)
    )


def _code_truths(ledger: Ledger) -> None:
    """Store the code of each label. A class that the model lacks comes after all others."""
    for version in ledger.version_numbers():
        truths = old_tables.truths_of(ledger.database, version)
        classes = ledger.version(version).classes
        code_of = matched(truths.values(), classes) | {"": UNLABELLED}
        codes = [code_of.get(truth, len(classes)) for truth in truths.values()]
        ledger.set_truths(zip(truths.values(), codes, truths, strict=True))


def _entry(
    predictor: Predictor,
    version: int,
    number: int,
    name: str,
    digest: bytes,
    stored: str,
    truth: str | None,
) -> tuple[Entry, str]:
    """Return a decision of version 1 as an entry, and its outcome."""
    certificate = predictor.certificate
    answer = json.loads(stored)
    answer = {"id": answer.pop((predictor.source and predictor.source.id) or "id")} | answer
    if certificate:
        answer["certificate"] = certificate.id
    answer["stream_row"] = number
    accepted = answer.get("accepted", False)
    mark = int(answer.get("audit", NO_MARKING))
    entry = Entry(
        number=number,
        version=version,
        label=predictor.scorer.classes.tolist().index(answer["label"]),
        segment=0,
        accepted=accepted,
        asked=mark == 1 or not accepted,
        mark=mark,
        counted=not (certificate and certificate.unit == "groups"),
        chance=None,
        score=None,
        id=name,
        digest=digest,
        member_of=None,
        truth=truth,
        decision=decision_as_json(answer),
        truth_class=None,
    )
    return entry, answer.get("why_referred", "no certificate") or "accepted"
