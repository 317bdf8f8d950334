"""Links and whole graphs as rows, on plain and typed graphs."""

import gc

import lightning.pytorch
import pytest
import torch
from torch_geometric.data import Batch, Data, Dataset
from torch_geometric.data.lightning import LightningDataset, LightningLinkData
from torch_geometric.loader import DataLoader, LinkNeighborLoader

import torch_geometric_sagman as sagman
from torch_geometric_sagman import Predictor, StandardPerturbation, analyze

from . import graphs, levels, reference
from .test_hetero import TakesDicts, library
from .test_loader import needs_sampler
from .training import trainer

pytestmark = pytest.mark.filterwarnings("ignore:.*(configure_optimizers|NeighborSampler)")


def pair_set(index):
    return set(map(tuple, index.T.tolist()))


@pytest.mark.parametrize("level", ["edge", "graph"])
def test_the_scores_track_what_perturbation_does(level):
    if level == "edge":
        model, data = levels.OnLinks(), levels.with_links(300, 600)
    else:
        model, data = levels.OnGraphs(), Batch.from_data_list(levels.small_graphs(400))
    result, run, standard = analyze(model, data), Predictor(model), StandardPerturbation(seed=1)
    assert result.task.level == level
    clean = run(data)
    draws = [run(standard(data)) for _ in range(150)]
    kld = sum(sagman.kld_stability(clean, each, reduction="none") for each in draws)
    assert reference.rho(result.score, kld) > 0.75
    plain = sum(each.argmax(dim=1) != clean.argmax(dim=1) for each in draws[:8])
    flips = sum(each.argmax(dim=1) != clean.argmax(dim=1) for each in draws[8:]) / len(draws[8:])
    assert reference.rho(result.flip_probability, flips) > max(reference.rho(plain, flips), 0.7)
    assert result.flip_probability.mean() == pytest.approx(flips.mean().item(), rel=0.15)
    assert torch.equal(sagman.analyze_outputs(clean, data).spectral_score, result.spectral_score)


def test_the_manifold_over_links_joins_those_that_share_an_end():
    data = levels.with_links(300, 600)
    result = analyze(levels.OnLinks(), data, passes=0)
    first, second = data.edge_label_index[:, result.manifold["edge_index"]].unbind(dim=1)
    assert (first[:, None] == second).any(dim=0).any(dim=0).float().mean() > 0.2
    assert (
        result.to_frame()[["source", "target"]].to_numpy().T.tolist()
        == data.edge_label_index.tolist()
    )


def test_the_manifold_over_graphs_joins_like_graphs():
    members = [
        Data(x=each.x * 0 + number % 2, edge_index=each.edge_index)
        for number, each in enumerate(levels.small_graphs(90))
    ]
    first, second = sagman.analyze_outputs(graphs.points(90, 3), members).manifold["edge_index"]
    assert (first % 2 == second % 2).float().mean() > 0.9


def test_graphs_run_in_batches_and_are_not_kept():
    sizes, alive = [], []

    class Generated(Dataset):
        def len(self):
            return 200

        def get(self, number):
            return Data(
                x=graphs.points(5, 12, number).float(),
                edge_index=graphs.to_data(graphs.ring(5)).edge_index,
            )

    def forward_fn(model, batch):
        sizes.append(batch.num_graphs)
        if len(sizes) in (3, 30):
            alive.append(sum(type(each) is Data for each in gc.get_objects()))
        return model(batch.x, batch.edge_index, batch.batch)

    gc.collect()
    before = sum(type(each) is Data for each in gc.get_objects())
    result = analyze(
        levels.OnGraphs(), DataLoader(Generated(), 64, shuffle=True), forward_fn=forward_fn
    )
    assert sizes == [4] + [50] * 4 * 9
    assert max(alive) < before + 10
    assert torch.equal(
        result.prediction,
        Predictor(levels.OnGraphs())(Batch.from_data_list(list(Generated()))).argmax(1),
    )


@pytest.mark.parametrize("shuffled", [False, True])
@pytest.mark.parametrize(
    "make",
    [
        lambda: sagman.RandomEdgeAddition(count=2),
        lambda: sagman.RandomEdgeRemoval(count=2),
        StandardPerturbation,
    ],
)
def test_a_batch_is_perturbed_graph_by_graph(make, shuffled):
    members = levels.small_graphs()
    for each in members:
        each.edge_index = (
            each.edge_index[:, torch.randperm(each.num_edges)] if shuffled else each.edge_index
        )
        each.edge_attr = torch.full((each.num_edges, 2), 1.0)
    batch = Batch.from_data_list(members)
    after = make()(batch)
    assert torch.equal(*after.batch[after.edge_index])
    for old, new in zip(batch.to_data_list(), after.to_data_list(), strict=True):
        assert new.validate()
        assert new.is_undirected()
        if make is not StandardPerturbation:
            assert (
                len(pair_set(old.edge_index) ^ pair_set(new.edge_index)) == 4 or old.num_edges < 4
            )


def test_codes_of_atoms_and_bonds_are_resampled():
    data = graphs.communities(500)
    data.x, data.edge_attr = (data.x[:, :2] * 2).long(), (data.edge_index.sum(dim=0) % 4)[:, None]
    after = StandardPerturbation(sagman.SAGMANConfig(new_edge_share=0), seed=0)(data)
    for key, distinct in [("x", 0.8), ("edge_attr", 0.75)]:
        assert torch.isin(after[key], data[key]).all()
        assert (after[key] != data[key]).float().mean() == pytest.approx(distinct / 8, abs=0.03)
    assert after.is_undirected()


def test_no_perturbation_adds_a_link_that_is_being_predicted():
    data = levels.with_links(12, 30)
    predicted = pair_set(data.edge_label_index) | pair_set(data.edge_label_index.flip(0))
    after = sagman.RandomEdgeAddition(count=15, seed=0)(data)
    assert not (pair_set(after.edge_index) - pair_set(data.edge_index)) & predicted

    shop = levels.shop(10, 8, links=25)
    for perturbation in (
        sagman.RandomEdgeAddition(count=30, edge_type="sells_to"),
        sagman.RandomItemLinks(1, "buys"),
    ):
        after = perturbation(shop)
        added = pair_set(after["buys"].edge_index) - pair_set(shop["buys"].edge_index)
        assert added
        assert not added & pair_set(shop["buys"].edge_label_index)
        assert pair_set(after["buys"].edge_index) == pair_set(after["sells_to"].edge_index.flip(0))


def test_rows_that_fit_two_levels_are_refused():
    data = levels.with_links(60, 60)
    with pytest.raises(ValueError, match="`task_level`"):
        analyze(levels.OnLinks(), data)
    assert analyze(levels.OnLinks(), data, task_level="edge").task.level == "edge"
    assert analyze(levels.Plain(), levels.with_links()).task.level == "node"
    with pytest.raises(ValueError, match="several graphs"):
        analyze(levels.Plain(), data, task_level="graph")


@needs_sampler
def test_a_link_loader_gives_the_rows_of_one_pass():
    model, data = levels.OnLinks(), levels.with_links()
    loader = LinkNeighborLoader(
        data, [-1] * 3, edge_label_index=data.edge_label_index, batch_size=32, shuffle=True
    )
    found, expected = analyze(model, data, loader=loader, passes=0), analyze(model, data, passes=0)
    torch.testing.assert_close(found.score, expected.score, rtol=1e-3, atol=1e-6)
    with pytest.raises(ValueError, match="other links"):
        analyze(model, data, loader=LinkNeighborLoader(data, [-1], batch_size=32))


def test_dice_reaches_the_other_types_through_their_neighbours():
    data, seen = library(), []

    def spy(graph):
        seen.append(sagman.DICE(rate=0.3)(graph))
        return seen[-1]

    sagman.estimate_risk(TakesDicts(data), data, spy, 4, node_type="paper")
    old, new = pair_set(data["writes"].edge_index), pair_set(seen[0]["writes"].edge_index)
    assert len(old - new) == len(new - old) == 45
    assert all(author // 10 != data["paper"].y[paper] for author, paper in new - old)
    assert new == pair_set(seen[0]["by"].edge_index.flip(0))


@pytest.mark.parametrize("level", ["edge", "graph", "typed"])
def test_the_gradient_attack_is_judged_on_the_graph_that_it_names(level):
    model, data, options = {
        "edge": (levels.OnLinks(), levels.with_links(), {}),
        "graph": (levels.OnGraphs(), levels.small_graphs(), {}),
        "typed": (levels.Typed("node"), levels.shop(), {"node_type": "user"}),
    }[level]
    outcome = sagman.fga(model, data, torch.arange(20), 3, **options)
    assert outcome.guided_by == "model"
    assert outcome.success_rate > 0.4
    for target, flips in enumerate(outcome.flips):
        graph, row = (data[target], 0) if level == "graph" else (data, target)
        before, after = (
            Predictor(model)(each)[row].argmax() for each in (graph, flips.apply(graph))
        )
        assert outcome.success[target] == (before != after)
        if level == "edge":
            assert torch.isin(flips.edges[0], data.edge_label_index[:, target]).all()
            added = pair_set(flips.apply(data).edge_index) - pair_set(data.edge_index)
            assert not added & pair_set(data.edge_label_index)


class Lit(lightning.pytorch.LightningModule):
    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, *args, **kwargs):
        return self.model(*args, **kwargs)

    def training_step(self, batch): ...

    def configure_optimizers(self): ...


@needs_sampler
@pytest.mark.filterwarnings("ignore:.*val_dataloader")
@pytest.mark.parametrize("level", ["edge", "graph"])
def test_the_callback_scores_a_datamodules_validation_rows(level, tmp_path):
    if level == "graph":
        model, scored = (
            levels.OnGraphs(),
            [each.update({"y": torch.tensor([0])}) for each in levels.small_graphs()],
        )
        datamodule = LightningDataset(scored[:5], scored)
    else:
        model, scored = levels.OnLinks(), levels.with_links()
        scored.edge_label = torch.arange(80) % 3
        datamodule = LightningLinkData(
            Data(x=scored.x, edge_index=scored.edge_index),
            input_train_edges=scored.edge_index,
            input_val_edges=scored.edge_label_index,
            input_val_labels=scored.edge_label,
            num_neighbors=[2],
            batch_size=1000,
        )
    callback = sagman.SAGMANCallback(every_n_epochs=1, return_type="raw")
    trainer(tmp_path, [callback], lightning.pytorch, max_epochs=1).fit(Lit(model), datamodule)
    assert torch.equal(callback.result.score, analyze(model, scored).score)
    assert 0 <= callback.result.metadata["sagman/perturbed_val_accuracy"] <= 1
