"""Say what `demur fit`, `reference` and `certify` made."""

from dataclasses import asdict
from pathlib import Path

from demur._cli.console import Summary
from demur._core.checks import listed
from demur._gate.estimator import GatedEstimator
from demur._inputs.encoders.written import CODES, DATES, DURATIONS, TEXT
from demur._tables.dataset import Dataset, column_names
from demur._views.classifier import MultiViewClassifier, view_scorer

_KINDS = {TEXT: "free text", DATES: "dates", DURATIONS: "durations", CODES: "many values"}


def say_columns(summary: Summary, kind: str, dataset: Dataset) -> None:
    """Show which columns were taken for each view or model."""
    sheets, facts, rows = dataset.sheets, {}, []
    for name, pick in dataset.picks.items():
        assert pick is not None
        file, columns = sheets[pick.sheet].table.place, column_names(sheets, pick)
        facts[name] = {"file": file, "width": len(pick.columns), "columns": columns}
        rows.append([name, len(pick.columns), listed(columns or [], 2), file])
    summary.table([kind, "columns", "names", "from"], rows, **{f"{kind}s": facts})


def say_training(summary: Summary, model: MultiViewClassifier, n_rows: int) -> None:
    classes, scorer = model.classes_.tolist(), view_scorer(model)
    text = f"Trained on {n_rows:,} rows of {len(classes)} classes: {listed(classes)}."
    summary.say(text, rows=n_rows, classes=classes)
    made: dict[str, list[str]] = {}
    for own in scorer.derived:
        for name in (
            [own.signal] if own.signal else (scorer.given.written[at].name for at in own.texts)
        ):
            made.setdefault(name, []).append(own.name)
    kinds = {own.name: _KINDS[own.kind] for own in scorer.given.written}
    rows = [[name, kinds.get(name, "a signal"), listed(views, 3)] for name, views in made.items()]
    if rows:
        summary.table(["column", "read as", "views"], rows)
    summary.facts |= {"encoded": made, "left_out": scorer.given.left_out}
    pairs = zip(scorer.parts, scorer.model.heads.kept_columns, strict=True)
    kept = {name: len(columns) for name, columns in pairs if columns is not None}
    text = "Heads: a kernel head per view"
    if kept:
        reads = ", ".join(f"{count} in {name}" for name, count in list(kept.items())[:8])
        text += f", reading only the most useful columns ({reads})"
    if has_linear := scorer.model.linear is not None:
        text += ", a linear model across the views"
    if has_trees := scorer.model.trees is not None:
        text += ", and boosted trees across the views"
    elif model.head == "auto":
        text += ". Boosted trees did not earn a place"
    summary.say(f"{text}.", head={"kept_columns": kept, "trees": has_trees, "linear": has_linear})


def say_certificate(summary: Summary, model: GatedEstimator, output: Path) -> None:
    if certificate := getattr(model, "certificate_", None):
        summary.say(str(certificate), certificate=asdict(certificate))
    else:
        summary.say("Not certified: give --max-error, or run `demur certify`.", certificate=None)
    summary.say(f"Wrote {output}.", output=str(output))
