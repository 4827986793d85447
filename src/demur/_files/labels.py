"""Check labels that were read as text, and match them with a model's classes."""

from collections import Counter, defaultdict
from collections.abc import Collection
from dataclasses import replace

import numpy as np

from demur._core.arrays import Labels, Mask, dense
from demur._core.checks import listed
from demur._core.labels import has_label
from demur._core.notes import warn
from demur._core.spelling import (
    MISSING_WORDS,
    folded,
    is_number,
    loosely,
    matched_answers,
    without_numpy_padding,
)
from demur._files.dataset import Batch
from demur._files.limits import MAX_CLASSES

# Of the way from chance to always, for how often an NA row's nearest row is NA too.
_STANDS_APART = 0.6
_COMPARED_ROWS = 1500


def labelled(rows: Batch, classes: Collection[object] = ()) -> Batch:
    known = labelled_mask(rows, classes)
    return rows if known.all() else rows.take(np.flatnonzero(known))


def labelled_mask(rows: Batch, classes: Collection[object]) -> Mask:
    """Return the rows that have a label, and say how many have none."""
    labels = rows.texts["label"]
    known = has_label(labels, classes)
    if not known.any():
        raise ValueError(
            "No row has a label: every one is empty or NA. To have some labelled and the rest "
            "certified, use `demur review`."
        )
    if known.all():
        return known
    words = sorted(set(labels[~known].tolist()) - {""})
    hint = f" or {listed(words)}. If that is a class, pass --na-is-class" if words else ""
    warn(f"Left out {(~known).sum():,} rows whose label is empty{hint}.")
    return known


def classes_named_like_gaps(rows: Batch, na_is_class: bool | None) -> list[str]:
    """Return labels such as NA that are real classes: as told, or as their rows stand apart."""
    from sklearn.neighbors import NearestNeighbors
    from sklearn.preprocessing import StandardScaler

    labels = rows.texts["label"]
    distinct = set(labels.tolist())
    doubtful = [t for t in distinct if t and folded(t) in MISSING_WORDS]
    if na_is_class is not None or not doubtful:
        return doubtful if na_is_class else []
    if all(is_number(label) for label in distinct - {"", *doubtful}):
        return []
    sample = np.random.default_rng(0).permutation(np.flatnonzero(labels != ""))[:_COMPARED_ROWS]
    x = np.hstack([dense(x[sample][:, :500]) for x in rows.parts.values() if x is not None])
    x = StandardScaler().fit_transform(
        np.where(np.abs(x) < 1e100, x, np.nan)[:, ~np.isnan(x).all(axis=0)]
    )
    nearest = NearestNeighbors(n_neighbors=1).fit(np.nan_to_num(x)).kneighbors()[1][:, 0]
    classes = []
    for word in sorted(doubtful):
        its = labels[sample] == word
        if its.sum() > 9 and its[nearest][its].mean() > its.mean() + _STANDS_APART * (
            1 - its.mean()
        ):
            classes.append(word)
            warn(
                f"The label {word!r} is taken as a class, since its rows stand apart from all "
                "others. If it means that the label is missing, pass --na-is-missing."
            )
    return classes


def plainly_numbered(rows: Batch) -> Batch:
    """Return the rows with the label 1 for 1.000000000000000000e+00, as NumPy writes it."""
    labels = np.array(list(map(without_numpy_padding, rows.texts["label"])), dtype=object)
    return replace(rows, texts=rows.texts | {"label": labels})


def check_training_labels(labels: Labels) -> None:
    spellings = defaultdict(list)
    for label in dict.fromkeys(labels.tolist()):
        spellings[loosely(label)].append(label)
    if len(spellings) > MAX_CLASSES or len(spellings) > max(20, 0.8 * len(labels)):
        raise ValueError(
            f"The {len(labels)} labels take {len(spellings)} different values. Check --label: it "
            f"must name classes, at most {MAX_CLASSES:,}, not ids or measurements."
        )
    if rare := [label for label, count in Counter(labels.tolist()).items() if count == 1]:
        warn(f"Only one row has the label {listed(rare)}. Is it misspelt?")
    for alike in spellings.values():
        if len(alike) > 1 and any(map(is_number, alike)):
            raise ValueError(f"The labels {listed(alike)} are one number. Spell it one way.")
        if len(alike) > 1:
            warn(f"The labels {listed(alike)} are taken as different classes.")


def as_classes_or_none(
    labels: Labels, known: Mask, classes: Labels | None, hint: str = ""
) -> Labels:
    """Return each row's class, or None where it has no label. Without classes, return text."""
    y = labels
    if classes is not None:
        y = as_classes(np.where(known, labels, str(classes[0])), classes, hint)
    return y if known.all() else np.where(known, y.astype(object), np.array(None))


def as_classes(labels: Labels, classes: Labels, hint: str = "") -> Labels:
    position = matched_answers(labels, classes.tolist())
    for row, label in enumerate(labels, 1):
        if label not in position:
            raise ValueError(
                f"The label {label!r} of data row {row} is not one of the classes: "
                f"{listed(classes.tolist())}.{hint}"
            )
    return np.asarray(classes[[position[label] for label in labels]])
