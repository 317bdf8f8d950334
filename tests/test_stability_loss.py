import copy
import pickle

import networkx
import pytest
import pytorch_lightning
import torch
from torch.nn.functional import cross_entropy, kl_div, one_hot
from torch_geometric.data import Batch, Data
from torch_geometric.loader import DataLoader, NeighborLoader
from torch_geometric.nn import GCN, GraphSAGE
from torch_geometric.utils import grid, remove_self_loops, to_networkx

from torch_geometric_sagman import DICE, StabilityLoss, analyze, compare
from torch_geometric_sagman.graphs.forms import view_of
from torch_geometric_sagman.tasks.classes import Classes
from torch_geometric_sagman.training import backoff

from . import graphs, levels
from .test_loader import needs_sampler
from .test_support_table import set_up
from .training import Module, fit


def halve_features(graph):
    graph.x = graph.x / 2
    return graph


def divergence(target, logits):
    return kl_div(logits.log_softmax(dim=1), target.softmax(dim=1), reduction="none").sum(dim=1)


def trained(data, loss=None, seed=0, steps=80, train_index=slice(None, None, 10)):
    torch.manual_seed(seed)
    model = GraphSAGE(12, 16, 2, 3)
    optimizer = torch.optim.Adam(model.parameters(), lr=0.02)
    for _ in range(steps):
        optimizer.zero_grad()
        total = cross_entropy(model(data.x, data.edge_index)[train_index], data.y[train_index])
        (total + (loss(model, data) if loss else 0)).backward()
        optimizer.step()
    return model


def test_it_is_the_divergence_from_the_detached_clean_outputs(model, data, logits):
    loss = StabilityLoss(3, perturbation=halve_features, warmup=0)(model, data)
    expected = 3 * divergence(logits, model(data.x / 2, data.edge_index)).mean()
    torch.testing.assert_close(loss, expected)
    gradients = [torch.autograd.grad(each, list(model.parameters())) for each in (loss, expected)]
    torch.testing.assert_close(*gradients)


def test_a_reference_is_matched_on_the_perturbed_graph_and_not_trained(model, data):
    reference = levels.Plain()
    loss = StabilityLoss(1, reference=reference, perturbation=halve_features, warmup=0)
    found = loss(model, data)
    outputs = (each(data.x / 2, data.edge_index) for each in (reference, model))
    torch.testing.assert_close(found, divergence(*outputs).mean())
    found.backward()
    assert all(each.grad is None for each in reference.parameters())
    assert not list(loss.parameters())


def test_a_lean_that_all_rows_share_costs_nothing():
    target = graphs.points(300, 3).log_softmax(dim=1)
    leaning = (target + torch.tensor([0.5, 0, 0])).log_softmax(dim=1)
    torch.testing.assert_close(Classes().aligned(target, leaning), target, atol=0.01, rtol=0)


def test_the_weight_warms_up_in_training_steps_alone(model, data):
    loss = StabilityLoss(perturbation=halve_features, warmup=4)
    with torch.no_grad():
        loss(model, data)
    found = torch.stack([loss(model, data) for _ in range(5)])
    torch.testing.assert_close(found / found[-1], torch.tensor([1, 4, 9, 16, 16]) / 16)


@pytest.mark.parametrize("kind", [*levels.KINDS, "embedding"])
@pytest.mark.parametrize(
    ("rows", "form"),
    [
        *(("Nodes", form) for form in ("Data", "adj_t", "HeteroData", "Batch")),
        *(("Links", form) for form in ("Data", "HeteroData")),
        *(("Graphs", form) for form in ("Batch", "HeteroData")),
    ],
)
def test_every_task_gives_a_loss_for_each_row_and_a_gradient(rows, form, kind):
    model, data, options, count = set_up(rows, form, kind)
    data = Batch.from_data_list(data) if isinstance(data, list) else data
    losses = StabilityLoss(reduction="none", rewiring=0.5, **options)(model, data)
    assert losses.shape == (count,)
    losses.sum().backward()
    gradient = torch.cat([p.grad.flatten() for p in model.parameters() if p.grad is not None])
    assert 0 < gradient.norm() < torch.inf


def test_half_of_the_batches_count_twice():
    model, options = levels.OnGraphs(), {"perturbation": halve_features, "warmup": 0}
    loss, batches = StabilityLoss(**options), list(DataLoader(levels.small_graphs(13), 4))
    alone = torch.stack([StabilityLoss(**options)(model, batch) for batch in batches])
    epochs = [torch.stack([loss(model, batch) for batch in batches]) for _ in range(2)]
    expected = torch.tensor([[1.0, 0, 0, 2], [0, 2, 2, 0]])
    torch.testing.assert_close(torch.stack(epochs) / alone, expected)


@needs_sampler
@pytest.mark.filterwarnings("ignore:.*NeighborSampler")
def test_only_the_seeds_of_a_sampled_batch_count(model, data):
    loss = StabilityLoss(reduction="none")
    batches = NeighborLoader(data, [3, 3], batch_size=128)
    assert [len(loss(model, batch)) for batch in batches] == [128, 128, 44]


def test_it_leaves_no_trace(data):
    model = GCN(12, 16, 2, 3, dropout=0.5, norm="batch_norm")
    weights, graph = copy.deepcopy(model.state_dict()), data.clone()
    random_state = torch.get_rng_state()
    StabilityLoss()(model, data).backward()
    assert all(each.training for each in model.modules())
    assert torch.equal(torch.get_rng_state(), random_state)
    torch.testing.assert_close(model.state_dict(), weights, rtol=0, atol=0)
    torch.testing.assert_close(data.to_dict(), graph.to_dict(), rtol=0, atol=0)


def test_dice_reads_no_label(model, data):
    shuffled = data.clone()
    shuffled.y = data.y[torch.randperm(300)]
    found = [StabilityLoss(perturbation=DICE(rate=0.5))(model, each) for each in (data, shuffled)]
    assert found[0] == found[1] > 0


def test_it_resumes_from_its_state_and_pickles_without_the_graph(model, data):
    loss, resumed = StabilityLoss(), StabilityLoss()
    for _ in range(9):
        loss(model, data)
    resumed.load_state_dict(loss.state_dict())
    assert len(pickle.dumps(loss)) < data.x.nbytes
    assert resumed(model, data) == loss(model, data)


def test_it_lowers_flips_and_churn(data):
    plain = trained(data)
    steady = compare(plain, trained(data, StabilityLoss()), data)
    assert steady.passed
    assert steady.flip_rate.new < 0.8 * steady.flip_rate.old
    again = [trained(data, loss, seed=1) for loss in (None, StabilityLoss(reference=plain))]
    without, with_reference = (compare(plain, each, data, passes=2).churn.new for each in again)
    assert with_reference < without / 2


class Steady(Module):
    def __init__(self):
        super().__init__()
        self.stability = StabilityLoss()

    def training_step(self, batch):
        return super().training_step(batch) + self.stability(self, batch)


@pytest.mark.parametrize("precision", ["32-true", "bf16-mixed"])
def test_a_lightning_checkpoint_keeps_the_warm_up(data, tmp_path, precision):
    checkpoint = pytorch_lightning.callbacks.ModelCheckpoint(tmp_path)
    fit(tmp_path, data, [checkpoint], Steady(), precision=precision)
    assert Steady.load_from_checkpoint(checkpoint.best_model_path).stability.steps == 6


@pytest.mark.parametrize(
    ("use", "message"),
    [
        (lambda model, data: StabilityLoss(-1), "`weight`"),
        (lambda model, data: StabilityLoss(rewiring=2), "`rewiring`"),
        (lambda model, data: StabilityLoss(rewiring=1, perturbation=halve_features), "not both"),
        (lambda model, data: StabilityLoss()(model, [data]), "one batch"),
        (lambda model, data: StabilityLoss(reference=GCN(12, 5, 1))(model, data), "`reference`"),
        (lambda model, data: StabilityLoss()(lambda: 0, data), "model"),
    ],
)
def test_bad_requests_are_named(model, use, message):
    with pytest.raises((TypeError, ValueError), match=message):
        use(model, graphs.communities(40))


def test_dice_works_while_the_model_predicts_one_class(model, data):
    with torch.no_grad():
        model.convs[1].bias[0] += 30
    loss = StabilityLoss(perturbation=DICE(rate=0.5), warmup=0)(model, data)
    assert loss.isfinite()
    assert loss.requires_grad


def test_only_the_seeds_of_a_heterogeneous_batch_count():
    batch = levels.shop()
    batch["user"].batch_size = 7
    assert StabilityLoss(reduction="none")(levels.Typed("node"), batch).shape == (7,)


def generate_minesweeper(size=45):
    """Return a grid whose nodes show their number of adjacent mines, as in Platonov et al."""
    generator = torch.Generator().manual_seed(0)
    edge_index, _ = remove_self_loops(grid(size, size)[0])
    uniform = torch.rand(3, size**2, generator=generator)
    y = (uniform[0] < 0.2).long()
    num_mines = torch.zeros_like(y).index_add_(0, edge_index[1], y[edge_index[0]])
    x = one_hot((num_mines + 1).masked_fill(uniform[1] < 0.5, 0), 12).float()
    return Data(x=x, edge_index=edge_index, y=y), uniform[2] < 0.5


def generate_imbalanced_communities():
    data = graphs.communities(2000, classes=8)
    data.y = (data.y == 0).long()
    return data, torch.arange(2000) % 2 == 0


@pytest.mark.parametrize("stores_train_mask", [True, False])
@pytest.mark.parametrize("generate", [generate_minesweeper, generate_imbalanced_communities])
def test_default_loss_keeps_minority_recall(generate, stores_train_mask):
    data, is_train = generate()
    data.train_mask = is_train if stores_train_mask else None
    recalls = []
    for loss in (None, StabilityLoss()):
        model = trained(data, loss, steps=120, train_index=is_train)
        is_hit = model(data.x, data.edge_index).argmax(dim=1) == 1
        recalls.append(is_hit[~is_train & (data.y == 1)].float().mean())
    assert recalls[1] > recalls[0] - 0.03 > 0.2


def test_backoff_reads_only_training_labels(model, data):
    data.train_mask = torch.arange(300) % 5 == 0
    shuffled = data.clone().update({"y": data.y.where(data.train_mask, data.y.roll(1))})
    assert StabilityLoss()(model, data) == StabilityLoss()(model, shuffled)
    shuffled.y = data.y.roll(1)
    assert StabilityLoss()(model, shuffled) < StabilityLoss()(model, data) / 4


def test_assortativity_matches_networkx(model, data, logits):
    graph = to_networkx(data.update({"label": logits.argmax(dim=1)}), ["label"])
    expected = networkx.attribute_assortativity_coefficient(graph, "label")
    actual = backoff._compute_assortativity(Classes(), logits, view_of(data))
    assert actual == pytest.approx(expected)


@pytest.mark.parametrize("batch_size", [None, 10])
def test_train_index_of_another_graph_is_ignored(model, data, batch_size):
    data.batch_size = batch_size
    expected = StabilityLoss()(model, data)
    data.train_idx = torch.arange(0, 300 if batch_size else 900, 3)
    assert StabilityLoss()(model, data) == expected
    assert analyze(model, data, passes=0).train_masks.shape == (300, 0)
