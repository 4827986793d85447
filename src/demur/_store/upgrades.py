"""From each format's content to that of the next. Nothing here may use today's classes.

Parts go by their stored names, such as Target for a GateSpec. schema.py pairs them with classes.
"""

import hashlib
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from demur._core.spelling import as_text
from demur._store.codec import Part

_ADDED_IN_2: dict[str, dict[str, Any]] = {
    "Backbone": {"flipped": False, "size": None},
    "Cleaner": {"levels": None},
    "ImageModel": {"normal": None, "has_main": False},
    "KernelHead": {"columns": None},
    "Layout": {"categories": {}},
    "Source": {"answers": None, "header": None, "transposed": False},
    "Target": {"max_miss": {}, "min_confidence": "auto", "coverage": 0.95, "tolerate": 0},
    "ViewModel": {"trees": None, "columns": None, "usual_seen": None},
}


def from_1(part: Part) -> Part:
    old = part.fields
    match part.kind:
        case "Certificate":
            by_class = isinstance(old["threshold"], dict)
            added = {"by_class": by_class, "max_miss": {}, "min_confidence": 0.0, "coverage": None}
            more = {"floor_share": 0.0, "tolerate": 0, "unit": "rows", "patterns": [], "note": ""}
            return Part("Certificate", old | added | more)
        case "DriftMonitor":
            counts = {
                "below": old["reference"][None, :, :-1],
                "rows": old["reference"][None, :, -1],
            }
            known = {"names": old["names"], "edges": old["edges"], "least_gap": 0.1}
            return Part("DriftCheck", known | counts)
        case "EvidenceFilter":
            names = {"_names": "names", "_n_classes": "n_classes", "_calibration": "clean"}
            return Part(part.kind, {names.get(name, name): held for name, held in old.items()})
        case "MultiViewClassifier":
            return Part(part.kind, _public(old) | _view_core(old))
        case "ModelReference":
            added = {"cutoff": None, "consult": None}
            return Part(part.kind, _public(old) | added | _reference_core(old))
    return Part(part.kind, old | _ADDED_IN_2.get(part.kind, {}))


def _public(old: dict[str, Any]) -> dict[str, Any]:
    return {k: v for k, v in old.items() if not k.startswith("_") and k != "certificate_"}


def _view_core(old: dict[str, Any]) -> dict[str, Part]:
    if "_model" not in old:
        return {}
    held = {"layout": old["_layout"], "used": old["_used"], "model": old["_model"]}
    gate = None
    if old["_gate"] is not None:
        stored = old["_gate"].fields
        watched = np.empty((len(stored["truth"]), 0))
        reading = Part("ViewReading", {"evidence": stored["reading"], "watched": watched})
        gate = _gate(old, len(old["_used"]), old["_monitor"], stored["truth"], reading)
    scorer = Part("ViewScorer", held | {"classes": old["classes_"]})
    return _core(old, scorer, old["_marks"], 0.005, gate)


def _reference_core(old: dict[str, Any]) -> dict[str, Part]:
    if "_state" not in old:
        return {}
    state = old["_state"].fields
    main, method, *_ = state["settings"]
    n_models = state["n_models"]
    keys = state["keys"]
    scorer = {
        "settings": [*state["settings"], None, None],
        "classes": old["classes_"],
        "method": method,
        "main": keys.index(main) if isinstance(main, str) else main % n_models,
        "n_models": n_models,
        "keys": keys,
        "fitted": state["fitted"],
        "cutoff": None,
        "consult": None,
        "cut": math.inf,
        "consulted": None,
    }
    gate = None
    if state["thresholds"] is not None:
        gate = _gate(old, n_models, state["monitor"], np.empty(0, dtype=int), None)
    return _core(old, Part("ReferenceScorer", scorer), state["fingerprints"], 0.05, gate)


def _core(
    old: dict[str, Any], scorer: Part, marks: Any, twin_rate: float, gate: Part | None
) -> dict[str, Part]:
    fitted = Part("FittedRows", {"marks": marks, "twin_rate": twin_rate, "total": None})
    core = {"scorer": scorer, "fitted_rows": fitted if len(marks) else None, "gate": gate}
    more = {"certificate": old.get("certificate_"), "source": old.get("_source")}
    return {"core": Part("Core", core | more)}


def _gate(old: dict[str, Any], n_parts: int, drift: Part, truth: Any, reading: Part | None) -> Part:
    """Return the gate of an old model, whose certificate goes on deciding complete rows."""
    certificate = old["certificate_"].fields
    by_class = certificate["by_class"]
    threshold = certificate["threshold"]
    thresholds = list(threshold.values()) if by_class else [threshold] * len(old["classes_"])
    rule = {
        "pattern": np.ones(n_parts, dtype=bool),
        "thresholds": np.array(thresholds, dtype=float),
        "shortlist_cut": -math.inf,
        "floor": -math.inf,
        "floor_confidence": 0.0,
        "advice": certificate["advice"],
    }
    asked = {"max_error": certificate["bound"], "level": certificate["level"], "by_class": by_class}
    gate = {
        "target": Part("Target", asked | _ADDED_IN_2["Target"]),
        "level_share": 1.0,
        "unit": "rows",
        "truth": truth,
        "rows": None,
        "loss_limits": np.ones(n_parts),
        "lowest": -math.inf,
        "rules": [Part("Rule", rule)],
        "drift": drift,
        "reading": reading,
        "has_shortlist": False,
    }
    return Part("Certification", gate)


_ADDED_IN_3: dict[str, dict[str, Any]] = {
    "Certificate": {"id": "", "max_referred": None, "segments": [], "log_rows": 0},
    "Certification": {"outdated": False, "segments": None},
    "Cleaner": {"is_whole": False},
    "Core": {"training": None},
    "DriftCheck": {"memory": None},
    "Layout": {"signals": {}, "written": [], "left_out": {}},
    "ColumnModel": {"blocks": None},
    "Event": {"device": None},
    "FittedRows": {"groups": None},
    "MultiViewClassifier": {"believe": None, "encoder": None},
    "ReferenceScorer": {"graded": None},
    "Rule": {"spared": None, "by_segment": None, "growth": 1.0},
    "Source": {"segment": None, "time": None, "device": None},
    "Target": {"max_referred": None, "earned": None},
    "ViewModel": {"believed": None, "linear": None},
    "ViewRows": {"texts": None},
    "ViewScorer": {"derived": []},
}


def from_2(part: Part) -> Part:
    new = part.fields | _ADDED_IN_3.get(part.kind, {})
    match part.kind:
        case "Rule":
            new["limits"] = np.full(len(new["thresholds"]), -math.inf)
        case "Monitor":
            quarantine = new.pop("watch")
            held = {
                "quarantine": quarantine,
                "watched": None,
                "predicted": None,
            }
            new |= {"lately": quarantine and Part("Lately", held), "outcomes": {}, "fleet": None}
        case "Watch":
            new["sides"] = np.zeros(len(new["quarantined"]), dtype=int)
        case "Certification":
            del new["lowest"]
        case "Core":
            _find_shared_columns(new["scorer"].fields, new["source"])
            if new["gate"]:
                _doubt_gate(new["scorer"].fields, new["gate"].fields, new["certificate"].fields)
    return Part(part.kind, new)


def _find_shared_columns(scorer: dict[str, Any], source: Part | None) -> None:
    """Record in a stored layout which columns its views share.

    Views that the command line took from one file share the columns whose names they share.
    """
    if "layout" not in scorer or source is None or source.fields["file_per_view"]:
        return
    layout = scorer["layout"].fields
    names = [name for columns in layout["columns"] for name in columns or []]
    place = {name: at for at, name in enumerate(dict.fromkeys(names))}
    if layout["positions"] is None and all(layout["columns"]) and len(place) < len(names):
        layout["positions"] = [
            np.array([place[name] for name in columns]) for columns in layout["columns"]
        ]
        layout["table_width"] = len(place)


def _doubt_gate(scorer: dict[str, Any], gate: dict[str, Any], certificate: dict[str, Any]) -> None:
    """Name the certificate, and have it tested anew if it is of a kind that could be false."""
    counts = [certificate[name] for name in ("rows", "accepted", "errors", "bound", "level")]
    told = (
        repr([*counts, certificate["threshold"]]).encode() + gate["drift"].fields["edges"].tobytes()
    )
    certificate["id"] = f"c{hashlib.blake2b(told, digest_size=6).hexdigest()}"
    if gate["rows"] is None:
        return
    asked = gate["target"].fields
    is_cascade = scorer.get("cut", math.inf) < math.inf
    gate["outdated"] = "layout" in scorer or is_cascade or bool(asked["max_miss"])
    for rule in gate["rules"] if asked["min_confidence"] != "auto" else []:
        rule.fields["limits"][:] = rule.fields["floor"]
    if is_cascade:
        scorer["cut"] -= 1e-5  # clear of the score that it was set on
    if "graded" in scorer:
        outputs = (model.fields["values"] for model in gate["rows"].fields["models"])
        scorer["graded"] = np.array([not np.isin(x[x == x], (0, 1)).all() for x in outputs])


_ADDED_IN_4: dict[str, dict[str, Any]] = {
    "Certification": {"key_columns": None},
    "Core": {"held_out": None},
    "Discount": {"informed": None},
    "SignalEncoder": {"most_gaps": 0.2},
    "Source": {"recording": None},
    "ViewRows": {"is_encoded": False},
    "ModelReference": {"prediction": None, "confidence": None},
    "Options": {"show": None},
    "FittedRows": {"times": None, "order_is_time": False},
    "Memory": {
        "refers_if_refuted": True,
        "last_counted": 0,
        "groups_chosen_up_to": 0,
        "held": 0,
        "held_again": 0,
        "review": None,
    },
}


def from_3(part: Part) -> Part:
    new = part.fields | _ADDED_IN_4.get(part.kind, {})
    if part.kind == "FittedGroups":
        del new["only_count"]
    if part.kind == "TrainingRows":
        new["text_marks"] = None if new["texts"] is None else _digests(new["texts"].tolist())
    if part.kind == "ReferenceScorer":
        new["settings"] = [*new["settings"], None, None]
    if part.kind == "ModelOutputs":
        models = [model.fields for model in new.pop("models")]
        new["matrices"] = [model["values"] for model in models]
        new["formats"] = [(model["name"], model["order"], model["logits"]) for model in models]
    if part.kind == "Balance":
        new |= {
            "estimated_errors": new["charges"],
            "last_limit": new["max_waiting"],
            "known_right": 0,
        }
        if new["max_waiting"] == 300:  # the default
            new["max_waiting"] = 50
    if part.kind == "EvidenceFilter" and "clean" in new:
        new["screen"] = None
    if part.kind == "TextEncoder":
        new["pattern"] = r"\w+|[!?]" if new["way"] == "words" else None
    if part.kind == "DateEncoder":
        orders = {True: "day", False: "month", None: None}
        new["order"] = [orders[day_first] for day_first in new.pop("day_first")]
        new |= {"zones": [[] for _ in new["order"]], "has_zone": [None] * len(new["order"])}
    if part.kind == "Steering":
        new["labelled"] = np.pad(new["labelled"], ((0, 0), (0, 3)))
    if part.kind == "AdaptivePolicy":  # its recent scores and its threshold are no risks
        new |= {"model": None, "has_news": True, "recent": np.empty(0), "threshold": math.nan}
        new |= {"rows": 0, "unheard": 0}
    if part.kind == "AdaptiveGate":
        _sort_remembered_rows(new)
    return Part(part.kind, new)


def _sort_remembered_rows(gate: dict[str, Any]) -> None:
    asked = gate.pop("asked")
    kinds: dict[str, Any] = {
        kind: {} for kind in ("waiting", "labelled", "unmarked", "referred", "held")
    }
    for name, (score, chance, accepted, was_wrong) in (asked | gate.pop("waiting")).items():
        kind = "waiting" if name not in asked else "labelled" if accepted else "referred"
        kinds[kind][name] = [name, score, [0, 0, 0], chance, accepted, was_wrong]
    n_right = sum(not row[-1] for row in kinds["labelled"].values())
    gate["policy"].fields["balance"].fields["known_right"] = n_right
    forgotten_up_to = gate["rows"] if len(asked) >= 10_000 else 0
    gate |= {"held_rows": 0, "remembered": kinds, "forgotten_up_to": forgotten_up_to}


def _digests(rows: list[list[str]]) -> Any:
    texts = ("\0".join(row).encode(errors="replace") for row in rows)
    return np.frombuffer(b"".join(hashlib.blake2b(t, digest_size=8).digest() for t in texts), "<i8")


_ADDED_IN_5: dict[str, dict[str, Any]] = {
    "Source": {"encoding": None, "has_listed_classes": False},
    "Options": {"default_audit": 0.0, "agree": None},
    "Review": {"classes": None, "columns": None},
    "Standing": {"asked_again": 0, "wrong": 0, "right": 0},
    "Target": {"uses_clearances": False},
    "ReferenceScorer": {"needs_every_class": False},
    "AnswerScorer": {"set_columns": []},
    "Discount": {"conflict_limit": 0.0},
    "Terms": {"agree": 1, "max_miss": {}, "by_segment": False},
    "Memory": {"id_column": "id", "blanks": {}},
}


def from_4(part: Part) -> Part:
    new = part.fields | _ADDED_IN_5.get(part.kind, {})
    if part.kind == "AnswerScorer":
        new["class_list"] = _class_list(
            new["classes"] if new["allowed"] is None else new["allowed"]
        )
    if part.kind == "Review":  # each label is one vote, with no name
        given = new.pop("given")
        new["votes"] = {row: [["", as_text(label), 1]] for row, label in given.items()}
        new["typed"] = {as_text(label): label for label in given.values()}
    if part.kind == "Rounds":
        new["truth"] = np.zeros(len(new["outcome"]), np.int32)
    if part.kind == "Standing":
        new |= {"stakes": new["stakes"].reshape(-1, 1, 1), "tallies": _tallies(new)}
    if part.kind == "Strata":  # a review had one promise, and no segments
        zeros = np.zeros(len(new["of_rows"]), np.int32)
        strata = [Part("Strata", new | {"prior_shift": 0.0})]
        lot = {"strata": strata, "classes": [], "said": zeros, "segments": [""], "segment": zeros}
        return Part("Lot", lot)
    if part.kind == "Decider":
        new["class_list"] = _class_list(new["classes"])
    return Part(part.kind, new)


def _tallies(review: dict[str, Any]) -> list[Part]:
    """A finished review had met its promise, unless too many rows were given up."""
    if review["most_wrong"] is None:
        return []
    accuracy = review["terms"].fields["min_accuracy"]
    tally = {
        "promise": 0,
        "segment": "",
        "unseen": review["rows"] - review["labelled"] - review["given_up"],
        "most_faults": review["most_wrong"],
        "is_met": not accuracy or review["given_up"] <= (1 - accuracy) * review["rows"] + 1e-9,
    }
    return [Part("Tally", tally)]


def _class_list(classes: Any) -> Part:
    """A model of answers named only the common ones. If none was common, they are free."""
    names = [str(name) for name in classes.tolist() if name is not None]
    return Part("ClassList", {"names": names, "is_free": not names, "is_closed": False})


UPGRADES: dict[int, Callable[[Part], Part]] = {1: from_1, 2: from_2, 3: from_3, 4: from_4}
