import subprocess
import sys

import numpy as np
import pytest
import torch
from torch import nn
from torch.distributions import Dirichlet, kl_divergence
from torch.utils.data import DataLoader, TensorDataset

import demur
from demur import MultiViewClassifier, faults
from demur._views.classifier import view_scorer
from demur.torch import (
    EvidentialHead,
    MultiViewNetwork,
    collect_outputs,
    conflict_loss,
    evidential_loss,
    fuse,
    multi_view_loss,
)

RULES, KINDS = ["bcf", "acbf", "abf"], ["digamma", "log", "squared"]
Y = torch.tensor([0, 2, 1, 2])


@pytest.fixture
def evidence(rng):
    torch.manual_seed(0)
    return torch.tensor(rng.gamma(1, 4, (3, 4, 3)), requires_grad=True)


@pytest.mark.parametrize("rule", RULES)
@pytest.mark.parametrize("scale", [1e-9, 1, 1e30])
def test_fusion_agrees_with_numpy(rng, rule, scale):
    values = (scale * rng.gamma(1, 4, (14, 6, 3))).astype(np.float32)
    values[0, :3], values[:, 5] = np.nan, np.nan
    np.testing.assert_allclose(fuse(list(torch.tensor(values)), rule), demur.fuse(values, rule))


@pytest.mark.parametrize("scale", [1, 1e4])
def test_kl_term_agrees_with_torch_distributions_and_is_annealed(evidence, scale):
    own = scale * evidence[0]
    wrong = Dirichlet((own + 1).scatter(1, Y[:, None], 1.0))
    expected = kl_divergence(wrong, Dirichlet(torch.ones(3).double())).mean().item()
    start = evidential_loss(own, Y, epoch=0)
    for epoch, weight in ((10, 0.2), (50, 1), (80, 1), (None, 1)):
        added = evidential_loss(own, Y, epoch=epoch) - start
        assert added.item() == pytest.approx(weight * expected, rel=1e-8)


def test_fit_terms_agree_with_the_dirichlets_moments(evidence):
    belief = Dirichlet(evidence[0].detach() + 1)
    truth, rows = nn.functional.one_hot(Y), torch.arange(4)
    found = {kind: evidential_loss(evidence[0], Y, kind=kind, epoch=0).item() for kind in KINDS}
    sampled = -belief.sample((100_000,))[:, rows, Y].log().mean()
    assert found["digamma"] == pytest.approx(sampled.item(), rel=0.01)
    assert found["log"] == pytest.approx(-belief.mean[rows, Y].log().mean().item())
    assert found["squared"] == pytest.approx(
        ((truth - belief.mean) ** 2 + belief.variance).sum().item() / 4
    )


def test_conflict_on_a_worked_example():
    opposed = torch.tensor([[[6.0, 0.0]], [[0.0, 6.0]]])
    assert conflict_loss(opposed).item() == pytest.approx(2 * 0.75 * 0.75**2)
    assert conflict_loss(opposed[[0, 0]]) == conflict_loss([opposed[0], torch.zeros(1, 2)]) == 0


@pytest.mark.parametrize("rule", RULES)
@pytest.mark.parametrize("kind", KINDS)
def test_gradients_are_right_and_stay_finite(evidence, rule, kind):
    def loss(values):
        return multi_view_loss(values, Y, rule=rule, kind=kind, epoch=20, conflict_weight=0.5)

    assert torch.autograd.gradcheck(loss, evidence)
    assert torch.autograd.gradcheck(lambda values: loss(1e4 * values), evidence, atol=1e-4)
    many = evidence.detach().repeat(5, 1, 1)
    many[0, 0], many[1, :, 0] = torch.nan, 0
    for values in (1e30 * many.float(), 1e30 * many.bfloat16(), (1e4 * many).half(), 0 * many):
        (value := loss(values.requires_grad_())).backward()
        assert 0 < value < torch.inf
        assert values.grad.isfinite().all()


def test_network_learns_under_mixed_precision_with_missing_views(sensors):
    torch.manual_seed(0)
    X, y = sensors.draw(300)
    views, y = [torch.tensor((x - 5) / 4, dtype=torch.float32) for x in X], torch.tensor(y)
    views[0][:50] = torch.nan
    network = MultiViewNetwork([nn.Linear(x.shape[1], 3) for x in X])
    optimiser = torch.optim.Adam(network.parameters(), 0.05)
    for epoch in range(60):
        optimiser.zero_grad()
        with torch.autocast("cpu", torch.bfloat16):
            loss = multi_view_loss(network(views), y, epoch=epoch)
        loss.backward()
        optimiser.step()
    evidence = network(views)
    assert (fuse(evidence).argmax(dim=1) == y).float().mean() > 0.9
    assert demur.EvidenceFilter().fit(evidence).flag(evidence)[:50, 0].all()
    with pytest.raises(ValueError, match="2 views for 3 encoders"):
        network(views[:2])


@pytest.mark.parametrize("rule", RULES)
def test_recipe_as_a_head_survives_noise_that_makes_it_surer(sensors, rule):
    state = torch.get_rng_state()
    head = EvidentialHead(epochs=100, learning_rate=0.05)
    model = MultiViewClassifier(head=head, fusion=rule, random_state=0).fit(*sensors.draw(200))
    assert torch.equal(state, torch.get_rng_state())
    X, y = sensors.draw(500)
    noisy = faults.inject(X, "noise", views=[1], random_state=0)[0]
    before, after = (
        view_scorer(model).model.heads.support(views)[:, 1].max(axis=1) for views in (X, noisy)
    )
    assert after.mean() > before.mean()
    assert model.score(X, y) > 0.9
    assert model.score(noisy, y) > model.score([X[0], None, X[2]], y) - 0.02


def test_unusable_device_is_named(sensors):
    with pytest.raises(ValueError, match="device 'cuda:99' cannot be used"):
        MultiViewClassifier(head=EvidentialHead(device="cuda:99")).fit(*sensors.draw(100))


def test_collect_outputs_keeps_rows_aligned_and_modes_as_they_were():
    modules = [nn.Sequential(nn.BatchNorm1d(2), nn.Dropout(), nn.Linear(2, 3)) for _ in range(2)]
    modules[0][0].eval()
    modules[1].eval()
    modes = [part.training for module in modules for part in module.modules()]
    x = torch.arange(40.0).reshape(20, 2)
    loader = DataLoader(TensorDataset(x, torch.arange(20)), batch_size=6, shuffle=True)
    outputs, labels = collect_outputs(modules, loader, device="cpu")
    with pytest.raises(RuntimeError):
        collect_outputs(modules, [torch.ones(2, 5)])
    assert modes == [part.training for module in modules for part in module.modules()]
    for module, output in zip(modules, outputs, strict=True):
        np.testing.assert_allclose(output, module.eval()(x[labels]).detach(), atol=1e-5)
    assert collect_outputs(modules, [x])[1] is None


def test_core_runs_without_the_extras_and_names_them(tmp_path):
    script = """
import sys, numpy, demur
from demur._cli.app import main
demur.save(demur.MultiViewClassifier().fit(numpy.eye(9), [0, 1, 2] * 3), "m")
demur.load("m"), demur.report
assert not {"torch", "dask", "PIL"} & set(sys.modules)
sys.modules["torch"] = None
sys.argv = "demur images train photos -o model".split()
main()
"""
    done = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, cwd=tmp_path
    )
    assert done.returncode == 2, done.stderr
    assert 'pip install ".[images]"' in done.stderr


def test_a_row_with_one_empty_cell_is_refused_before_it_spoils_the_weights():
    views = [torch.ones(4, 2), torch.ones(4, 2)]
    views[1][0, 0] = torch.nan
    with pytest.raises(ValueError, match="view 1 has a row with some NaN"):
        MultiViewNetwork([nn.Linear(2, 3), nn.Linear(2, 3)])(views)


@pytest.mark.parametrize("n_present", [0, 1])
def test_batch_norm_takes_a_view_that_few_rows_have(n_present):
    network = MultiViewNetwork([nn.Sequential(nn.BatchNorm1d(2), nn.Linear(2, 3))])
    view = torch.ones(4, 2)
    view[n_present:] = torch.nan
    assert network([view])[0].isfinite().all(dim=1).sum() == n_present
    assert all(part.training for part in network.modules())


def test_outputs_of_a_multi_view_network_are_joined_by_row():
    network = MultiViewNetwork({"a": nn.Linear(2, 3), "b": nn.Linear(2, 3)})
    views = {"a": torch.randn(10, 2), "b": torch.randn(10, 2)}
    batches = [
        ({name: x[rows] for name, x in views.items()}, torch.zeros(5))
        for rows in (slice(5), slice(5, 10))
    ]
    outputs, labels = collect_outputs([network], batches)
    np.testing.assert_allclose(outputs[0], network(views).detach(), rtol=1e-5)
    assert len(labels) == 10


def test_the_filter_on_features_catches_noise_that_makes_a_network_surer(tmp_path):
    torch.manual_seed(0)

    def draw(n_rows):
        y = torch.randint(3, (n_rows,))
        return [3 * torch.eye(3, 6)[y] + torch.randn(n_rows, 6) for _ in range(3)], y

    network = MultiViewNetwork(
        [nn.Sequential(nn.Linear(6, 16), nn.ReLU(), nn.Linear(16, 3)) for _ in range(3)]
    )
    optimiser = torch.optim.Adam(network.parameters(), lr=0.03)
    for epoch in range(60):
        optimiser.zero_grad()
        views, y = draw(200)
        multi_view_loss(network(views), y, epoch=epoch).backward()
        optimiser.step()
    evidence, features = network(draw(600)[0], return_features=True)
    assert features[0].shape == (600, 16)
    published = demur.EvidenceFilter().fit(evidence)
    demur.save(demur.EvidenceFilter().fit(evidence, features=features), tmp_path / "f")
    screen = demur.load(tmp_path / "f")

    views, y = draw(2000)
    views[0] += 20 * torch.randn(2000, 6)
    views[1][:10] = torch.nan
    evidence, features = network(views, return_features=True)
    flagged = screen.flag(evidence, features)
    assert flagged[:, 0].mean() > 0.9 > 0.1 > flagged[:, 2].mean()
    assert flagged[:10, 1].all()
    ours, theirs = (
        (demur.fuse(own, "abf").argmax(axis=1) == y.numpy()).mean()
        for own in (screen.transform(evidence, features), published.transform(evidence))
    )
    assert ours > 0.95 > 0.8 > theirs
    with pytest.raises(ValueError, match="both to fit and here"):
        screen.transform(evidence)


def test_the_filter_on_features_keeps_its_rate_of_false_alarms(rng):
    alarms = []
    for _ in range(30):
        features = [rng.exponential(size=(280, 30))]
        evidence = rng.exponential(size=(1, 280, 3))
        screen = demur.EvidenceFilter(alpha=0.1).fit(evidence[:, :80], features=[features[0][:80]])
        alarms.append(screen.flag(evidence[:, 80:], [features[0][80:]]).mean())
    assert 0.06 < np.mean(alarms) < 0.125


@pytest.mark.parametrize("pack", [list, torch.stack, lambda views: dict(enumerate(views))])
def test_the_filter_gives_tensors_for_tensors(pack):
    leaf = torch.linspace(0, 9, 240).reshape(2, 40, 3).requires_grad_()
    screen = demur.EvidenceFilter(alpha=0.2).fit(pack(list(leaf + 1)))
    filtered = screen.transform(pack(list(leaf)))
    filtered = torch.stack([filtered[0], filtered[1]])
    assert filtered.detach().numpy() == pytest.approx(screen.transform(leaf.detach().numpy()))
    filtered.sum().backward()
    assert leaf.grad.unique().tolist() == pytest.approx([0.2, 1])


def test_a_lone_network_is_not_taken_for_a_list_of_its_layers():
    with pytest.raises(ValueError, match="list of networks"):
        collect_outputs(nn.Sequential(nn.Linear(5, 5), nn.ReLU()), [torch.ones(4, 5)])
