import copy
import math
import pickle

import pytest
import torch
from torchmetrics import MetricCollection

import torch_geometric_sagman as sagman
from torch_geometric_sagman import (
    CosineStability,
    KLDStability,
    cosine_stability,
    kld_stability,
    metrics,
)

from . import accelerator, graphs

P, Q = torch.tensor([[0.5, 0.5]]), torch.tensor([[0.9, 0.1]])
CLEAN, PERTURBED = graphs.points(10, 4).float(), graphs.points(10, 4, seed=1).float()
twins = pytest.mark.parametrize(
    ("metric", "function"), [(KLDStability, kld_stability), (CosineStability, cosine_stability)]
)


@pytest.mark.parametrize(
    ("form", "return_type"),
    [
        (lambda p: p, None),
        (lambda p: p.log(), "log_probs"),
        (lambda p: p.log() + 3, None),
        (lambda p: p[:, 1].logit(), None),
        (lambda p: p[:, 1:], "probs"),
    ],
)
def test_values_worked_by_hand(form, return_type):
    p, q = form(P), form(Q)
    assert kld_stability(p, q, return_type=return_type) == pytest.approx(math.log(5 / 3))
    expected = 0.9 * math.log(1.8) + 0.1 * math.log(0.2)
    assert kld_stability(q, p, return_type=return_type) == pytest.approx(expected)
    assert cosine_stability(p, q, return_type=return_type) == pytest.approx(0.5 / 0.41**0.5)


def test_extremes_stay_finite():
    one_hot, far = torch.eye(2), torch.tensor([[200.0, -200.0]])
    assert kld_stability(one_hot, one_hot) == 0
    assert kld_stability(one_hot.log(), one_hot.log(), return_type="log_probs") == 0
    assert kld_stability(far, -far) == pytest.approx(400)
    assert kld_stability(one_hot, 1 - one_hot) == pytest.approx(149 * math.log(2))
    assert (kld_stability(CLEAN, CLEAN + 1e-4 * PERTURBED, reduction="none") > 0).all()
    assert cosine_stability(torch.zeros(1, 2), P) == pytest.approx(1)


@twins
@pytest.mark.parametrize("reduction", ["mean", "sum", "none"])
def test_batches_and_masks_add_up(metric, function, reduction):
    mask = torch.arange(10) % 3 == 0
    running = metric(reduction=reduction)
    for rows in (slice(0, 1), slice(1, 3), slice(3, 10)):
        batch = CLEAN[rows], PERTURBED[rows], mask[rows]
        torch.testing.assert_close(
            running(*batch), function(*batch, reduction=reduction), equal_nan=True
        )
    expected = function(CLEAN[mask], PERTURBED[mask], reduction=reduction)
    torch.testing.assert_close(running.compute(), expected)
    torch.testing.assert_close(pickle.loads(pickle.dumps(running)).compute(), expected)


@twins
def test_a_bad_batch_loses_nothing(metric, function):
    running = metric()
    running(CLEAN, PERTURBED)
    for batch, message in [
        ((CLEAN, PERTURBED[:5]), "same nodes"),
        ((CLEAN, PERTURBED * torch.nan), "`perturbed` holds NaN"),
        ((CLEAN, PERTURBED, torch.tensor([10])), "`mask`"),
    ]:
        with pytest.raises(ValueError, match=message):
            running(*batch)
    torch.testing.assert_close(running.compute(), function(CLEAN, PERTURBED))
    with pytest.raises(ValueError, match="`reduction`"):
        metric(reduction="average")


def test_a_collection_keeps_its_members_apart():
    members = {
        "auto": KLDStability(),
        "raw": KLDStability(return_type="raw"),
        "cos": CosineStability(),
    }
    together = MetricCollection(copy.deepcopy(members))
    for batch in [(P, P, torch.tensor([False])), (P, Q, None)]:
        together.update(*batch[:2], mask=batch[2])
    torch.testing.assert_close(together.compute(), {k: m(P, Q) for k, m in members.items()})


@pytest.mark.parametrize("reduction", ["mean", "none"])
def test_half_precision_and_inference_mode_do_no_harm(reduction):
    metric = KLDStability(reduction=reduction).to(torch.bfloat16)
    with torch.inference_mode():
        metric.reset()
    metric.update(CLEAN.clone().requires_grad_(), PERTURBED)
    torch.testing.assert_close(
        metric.compute(), kld_stability(CLEAN, PERTURBED, reduction=reduction)
    )


def test_plots_show_the_values():
    metric = KLDStability()
    series = [metric(CLEAN, PERTURBED * scale) for scale in (1, 2, 3)]
    assert metric.plot(series)[1].lines[0].get_ydata().tolist() == [
        float(value) for value in series
    ]
    per_node = CosineStability(reduction="none")
    per_node.update(CLEAN, PERTURBED)
    assert sum(bar.get_height() for bar in per_node.plot()[1].patches) == 10


def check_rank(rank, store):
    torch.distributed.init_process_group("gloo", f"file://{store}", rank=rank, world_size=2)
    for split in (3, 10):
        rows = slice(split, None) if rank else slice(split)
        for reduction in ("mean", "none"):
            metric = KLDStability(reduction=reduction)
            if len(CLEAN[rows]):
                metric.update(CLEAN[rows], PERTURBED[rows])
            expected = kld_stability(CLEAN, PERTURBED, reduction=reduction)
            torch.testing.assert_close(metric.compute(), expected)
    torch.distributed.destroy_process_group()


def test_two_ranks_with_uneven_shares_agree(tmp_path):
    torch.multiprocessing.spawn(check_rank, (tmp_path / "store",), nprocs=2)


@pytest.mark.parametrize("name", metrics.__all__)
def test_metrics_work_on_a_device_without_float64(name):
    runs, target = graphs.points(30, 4).float().view(3, 10, 4), torch.arange(10) % 4
    if name.endswith("Stability"):
        given = runs[:2].topk(2).indices if name == "JaccardStability" else runs[:2]
    else:
        given = (runs, target) if name.startswith(("True", "False", "Norm")) else (runs,)
    expected = getattr(metrics, name)()(*given)
    with accelerator.Accelerator(float64=False):
        metric = getattr(metrics, name)().to(accelerator.DEVICE)
        metric.update(*(each.to(accelerator.DEVICE) for each in given))
        found = metric.compute()
        assert found.device == accelerator.DEVICE
        torch.testing.assert_close(found.cpu(), expected)


def test_a_long_sum_loses_no_small_terms():
    metric, tiny = KLDStability(reduction="sum").double(), P.double() + torch.tensor([1e-5, -1e-5])
    metric.set_dtype(torch.float64).update(P, Q)
    first = float(metric.compute())
    for _ in range(100):
        metric.update(P.double(), tiny)
    assert float(metric.compute()) - first == pytest.approx(100 * 2e-10, rel=1e-3)


def test_cosine_of_opposite_embeddings_is_negative():
    metric, embedding = sagman.CosineStability(return_type="embedding"), graphs.points(5, 4)
    metric.update(embedding, -embedding)
    assert metric.compute() == pytest.approx(-1)
    metric.update(embedding[:2], embedding[:2])
    assert metric.compute() == pytest.approx(-3 / 7)


def test_collection_separates_settings_with_equal_values():
    settings = {"threshold": {"threshold": 0.3}, "tolerance": {"tolerance": 0.3}}
    collection = MetricCollection(
        {name: sagman.KLDStability(**settings[name]) for name in settings}
    )
    clean = graphs.points(9, 1).flatten()
    collection.update(clean, clean)
    collection.update(clean, 2 * clean)
    for name, value in collection.compute().items():
        assert value == pytest.approx(sagman.kld_stability(clean, 2 * clean, **settings[name]) / 2)


def test_small_batch_of_logits_in_the_unit_range_is_not_read_as_probabilities():
    clean = torch.tensor([-2.0, 3.5, 0.2, 0.7])
    perturbed, metric = clean + 0.1, sagman.KLDStability()
    metric.update(clean[:2], perturbed[:2])
    metric.update(clean[2:], perturbed[2:])
    torch.testing.assert_close(metric.compute(), sagman.kld_stability(clean, perturbed))

    metric = sagman.KLDStability()
    metric.update(clean[2:], perturbed[2:])
    with pytest.raises(ValueError, match="return_type='raw'"):
        metric.update(clean[:2], perturbed[:2])
