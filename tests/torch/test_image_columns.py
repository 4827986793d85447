"""A column of images beside a table, through every door."""

import base64
import json
import shutil

import numpy as np
import pandas as pd
import pytest
import torch
import transformers
from PIL import Image

from demur import Monitor, MultiViewClassifier, evaluate, load
from demur._data.encoders import images
from demur._data.encoders.sentences import SentenceEncoder
from tests.command import served
from tests.inbox.test_inbox import inbox_of
from tests.samples import write_cases
from tests.torch.test_real_images import VISION

pytestmark = pytest.mark.filterwarnings("ignore::demur.DriftWarning")


def write_backbone(folder):
    torch.manual_seed(0)
    transformers.ViTModel(transformers.ViTConfig(**VISION)).save_pretrained(folder)


@pytest.fixture(scope="module")
def clinic(tmp_path_factory):
    folder = tmp_path_factory.mktemp("clinic")
    write_backbone(folder / "backbone")
    write_cases(folder, 400, 0).to_csv(folder / "train.csv", index=False)
    return folder, write_cases(folder, 60, 1)


def test_photos_are_a_view_in_files_in_the_service_and_in_the_inbox(demur, clinic):
    folder, new = clinic
    assert "--encoder photo=" in demur.ok("fit -o m", folder / "train.csv")["notes"][0]
    demur.ok(
        f"fit --encoder photo={folder / 'backbone'} --max-error 0.1 -o m", folder / "train.csv"
    )
    assert b"photos/" not in (demur.folder / "m").read_bytes()
    (folder / "photos" / "broken.png").write_text("no image")
    Image.new("RGB", (16, 16), "lime").save(folder / "photos" / "blank.png")
    new = new.copy()
    new.loc[:3, "photo"] = ["", "photos/gone.png", "photos/broken.png", "photos/blank.png"]
    new.drop(columns="label").to_csv(folder / "new.csv", index=False)
    notes = " ".join(
        demur.ok("predict m --state s --audit 1 -o out.csv", folder / "new.csv")["notes"]
    )
    assert "gone.png" in notes
    assert "broken.png" in notes
    decided = pd.read_csv(demur.folder / "out.csv")
    assert decided.flagged_views[:4].str.contains("photo").all()
    assert not decided.accepted[:4].any()
    assert (decided.label == new.label)[4:].mean() > 0.95
    assert decided.accepted[4:].mean() > 0.8
    demur.ok("report m -o r.html", folder / "new.csv")
    demur.ok("export s --waiting -o waiting.csv")
    assert demur.column("waiting.csv", "photo") == new.photo.tolist()
    with inbox_of(demur.folder / "s") as inbox:
        assert inbox.own_row("me", 5)["context"][0]["image"].startswith("data:image/png")

    url = "data:image/png;base64," + base64.b64encode((folder / new.photo[4]).read_bytes()).decode()
    with served(load(demur.folder / "m"), demur.folder / "t", audit=1) as service:
        (answer,) = service.assess({"rows": [{"id": 1, "photo": url, "age": new.age[4]}]})[
            "decisions"
        ]
        assert answer["score"] == pytest.approx(decided.score[4], abs=0.01)
        with pytest.raises(ValueError, match="no path"):
            service.assess({"rows": [{"id": 2, "photo": str(folder / new.photo[4]), "age": 1}]})
    with inbox_of(demur.folder / "t") as inbox:
        assert "image" in inbox.own_row("me", 1)["context"][0]


def test_each_image_is_encoded_once_and_known_again_by_its_content(clinic, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    cases = write_cases(tmp_path, 100, 2)
    X, y = cases[["photo"]], cases.label
    model = MultiViewClassifier(encoder={"photo": clinic[0] / "backbone"}, random_state=0)
    model.fit(X[:30], y[:30])
    sizes = []
    run = images._Reader.run
    monkeypatch.setattr(images._Reader, "run", lambda self, x: sizes.append(len(x)) or run(self, x))
    assert (evaluate(model, X, y, folds=2).assessment.label == y).mean() > 0.9
    assert sum(sizes) == 70

    shutil.copytree("photos", "copies")
    with pytest.raises(ValueError, match=r"fit|train"):
        model.certify(X[:30].replace("photos/", "copies/", regex=True), y[:30])
    with pytest.raises(ValueError, match="cannot be refitted"):
        Monitor(model, adapt=True, max_error=0.1, refit_every=100)
    with (
        pytest.raises(ValueError, match="No image of the column"),
        pytest.warns(UserWarning, match="no such file"),
    ):
        model.fit(X.replace("photos/", "nowhere/", regex=True).assign(age=cases.age), y)


@pytest.mark.parametrize("module", ["own_code.Module", "sentence_transformers.models.Dense"])
def test_no_code_of_an_encoder_is_run(tmp_path, module):
    (tmp_path / "own_code.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    (tmp_path / "1").mkdir()
    (tmp_path / "1" / "config.json").write_text('{"activation_function": "own_code.Module"}')
    (tmp_path / "modules.json").write_text(
        json.dumps([{"idx": 0, "name": "0", "path": "1", "type": module}])
    )
    with pytest.raises(ValueError, match="demur runs none"):
        SentenceEncoder.named(tmp_path)
    assert not (tmp_path / "ran").exists()


def test_a_cached_encoder_asks_no_hub_and_says_where_it_cuts_a_text(monkeypatch):
    name = "sentence-transformers/all-MiniLM-L6-v2"
    encoder = SentenceEncoder.named(name)
    monkeypatch.setattr("socket.getaddrinfo", lambda *_, **__: pytest.fail("the hub was asked"))
    assert SentenceEncoder.load(name).digest == encoder.digest
    with pytest.warns(UserWarning, match="only the first 256 tokens"):
        encoder.encode(np.array([["word " * 400]], dtype=object))
