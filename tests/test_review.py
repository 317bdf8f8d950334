from dataclasses import replace
from math import comb

import pytest
import torch

from torch_geometric_sagman import StabilityResult, analyze, analyze_outputs, plan_review
from torch_geometric_sagman.decisions import errors, guarantee
from torch_geometric_sagman.manifold.build import Manifold

from . import graphs, levels, reference

N = 2000


@pytest.fixture(scope="module")
def case():
    """Logits that are noisy evidence of each node's community."""
    data = graphs.communities(N)
    logits = 2.5 * torch.eye(3)[data.y] + 1.5 * graphs.points(N, 3, seed=5)
    return analyze_outputs(logits, data), data.y


def sample_indices(count, seed=0, size=N):
    return torch.randperm(size, generator=torch.Generator().manual_seed(seed))[:count]


def count_violations(result, y, population, num_trials=100, **options):
    """Return how often the bound fails on random labels, and the mean fraction accepted."""
    is_error, num_violations, accepted_fraction = result.prediction != y, 0, 0
    for seed in range(num_trials):
        labelled = population[sample_indices(len(population), seed, len(population))[:400]]
        plan = plan_review(result, y, labelled, confidence=0.8, **options)
        accepted = plan.among & ~plan.mask
        subsets = accepted, accepted.index_fill(0, labelled, False)
        num_violations += any(
            is_error[s].sum() > plan.error_bound * s.sum() + 1e-9 for s in subsets
        )
        accepted_fraction += (1 - plan.share_reviewed) / num_trials
    return num_violations, accepted_fraction


@pytest.mark.parametrize(
    ("num_errors", "labelled", "others"), [(0, 10, 30), (2, 25, 60), (5, 5, 9)]
)
def test_error_limit_matches_exact_enumeration(num_errors, labelled, others):
    def compute_cdf(total):
        num_correct = labelled + others - total
        ways = sum(comb(total, k) * comb(num_correct, labelled - k) for k in range(num_errors + 1))
        return ways / comb(labelled + others, labelled)

    expected = max(count for count in range(others + 1) if compute_cdf(num_errors + count) > 0.1)
    counts = torch.tensor([[num_errors], [labelled], [others]], dtype=torch.float64)
    assert guarantee.compute_max_errors(*counts, confidence=0.9) == expected


def test_return_probability_matches_dense_matrix_power(case):
    graph, index = Manifold.from_tensors(case[0].manifold, 0).graph, sample_indices(50)
    adjacency = graph.matrix(1.0, diagonal=1.0).to_dense()
    walk = adjacency / adjacency.sum(dim=1, keepdim=True)
    expected = (walk[index] @ walk @ walk)[torch.arange(50), index]
    torch.testing.assert_close(errors._compute_return_probability(graph, index), expected)


@pytest.mark.parametrize("error_model", ["natural", "uniform", "clustered"])
@pytest.mark.parametrize("request_options", [{"max_error": 0.08}, {"budget": 0.2}])
def test_bound_holds_at_the_stated_confidence(case, error_model, request_options):
    """Uniform errors are the worst case, because every subset is just above `max_error`."""
    result, y = case
    if error_model != "natural":
        index = sample_indices(170, seed=999)
        if error_model == "clustered":
            index = result.manifold["cluster"].argsort(stable=True).view(-1, 5)[::12].flatten()
        y = result.prediction.index_put((index,), torch.tensor(1), accumulate=True) % 3
    num_violations, accepted = count_violations(result, y, torch.arange(N), **request_options)
    # Two standard errors above the 20 that the confidence allows.
    assert num_violations <= 28
    assert accepted > 0.6 or error_model != "natural"


def test_bound_is_exact_when_all_of_among_is_labelled(case):
    result, y = case
    for seed in range(10):
        labelled = sample_indices(200, seed)
        plan = plan_review(result, y, labelled, budget=0.2, among=labelled)
        error_rate = (result.prediction != y)[plan.among & ~plan.mask].double().mean()
        assert plan.error_bound == pytest.approx(float(error_rate))


@pytest.mark.parametrize("includes_labelled", [True, False])
def test_alerts_are_bounded_by_the_labels_of_alerts(case, includes_labelled):
    result, _ = case
    is_alert, labelled = result.prediction == 0, sample_indices(600)
    y = result.prediction.masked_fill(is_alert & (torch.arange(N) % 4 > 0), 1)
    among = is_alert if includes_labelled else is_alert.index_fill(0, labelled, False)
    plan = plan_review(result, y, labelled, budget=0.1, among=among)
    error_rate = (result.prediction != y)[among & ~plan.mask].double().mean()
    assert error_rate <= plan.error_bound < 0.85


@pytest.mark.parametrize("num_splits", [None, 2])
def test_training_labels_are_refused_or_ignored(model, data, num_splits, tmp_path):
    is_train = torch.arange(300) % 5 == 0
    data.train_mask = torch.stack([is_train, is_train.roll(1)], dim=1) if num_splits else is_train
    analyze(model, data, passes=0).save(tmp_path / "result.pt")
    result = StabilityResult.load(tmp_path / "result.pt")
    with pytest.raises(ValueError, match=r"60 of the 60 .* `data\.train_mask`"):
        plan_review(result, data.y, is_train, 0.05)
    plan = plan_review(result, data.y, torch.arange(200), budget=5)
    assert f"of the {120 if num_splits else 160} labelled" in plan.verdict


@pytest.mark.parametrize("request_options", [{"max_error": 0.9}, {"budget": 0.2}])
def test_no_bound_is_stated_for_graphs_split_by_size(request_options):
    members = levels.small_graphs(200)
    result = analyze(levels.OnGraphs(), members, passes=0)
    is_small = result.degree <= 9
    plan = plan_review(result, result.prediction, is_small, among=~is_small, **request_options)
    assert (plan.met, plan.shifted_covariate) == (False, "size")
    assert "at most" not in plan.verdict
    assert plan.mask.sum() == (~is_small).sum() or plan.error_bound == 1


@pytest.mark.parametrize("selector", ["confidence", "degree", "class", "feature"])
def test_no_bound_is_stated_for_labels_selected_by_a_covariate(case, selector):
    result, y = case
    covariate = {
        "confidence": result.confidence,
        "degree": result.degree,
        "class": result.prediction,
        "feature": graphs.communities(N).x[:, 0],
    }[selector]
    plan = plan_review(result, y, covariate.argsort(descending=True)[:400], max_error=0.3)
    assert plan.mask.all()
    assert "No error bound holds" in plan.verdict


def test_random_labels_are_rarely_rejected(case):
    plans = (plan_review(*case, sample_indices(300, seed), budget=0) for seed in range(100))
    assert sum(plan.shifted_covariate is not None for plan in plans) <= 3


def test_lowest_attainable_bound_is_attainable(case):
    result, y = case
    for seed in range(5):
        labelled = sample_indices(200, seed)
        plan = plan_review(result, y, labelled, max_error=0.005)
        printed = float(plan.verdict.split("`max_error` is ")[1].split("%")[0]) / 100
        assert not plan.met
        assert plan_review(result, y, labelled, max_error=printed + 1e-9).met
        assert not plan_review(result, y, labelled, max_error=printed - 0.0011).met


def test_workload_does_not_depend_on_the_seed(case):
    plans = [plan_review(*case, sample_indices(300), 0.05, seed=seed) for seed in range(8)]
    workloads = [plan.share_reviewed for plan in plans]
    assert max(workloads) - min(workloads) < 0.01
    assert max(workloads) < 0.5


def test_prefixes_are_exact_beyond_float32_integers():
    size = 2**24 + 3
    is_error = torch.full((size,), torch.nan)
    is_error[::20_000] = 0
    is_target, probability = torch.ones(size, dtype=torch.bool), torch.zeros(size)
    controller = guarantee.RiskController(is_error, is_target, probability, 0.9)
    assert controller.count_accepted(0.05) == size


def test_errors_are_found_better_than_by_confidence(case):
    result, y = case
    plan, wrong = plan_review(result, y, sample_indices(300), 0.05), result.prediction != y
    assert (
        reference.rho(plan.error_probability, wrong)
        > reference.rho(-result.confidence, wrong) + 0.1
    )
    assert plan.error_probability.mean() == pytest.approx(wrong.float().mean().item(), abs=0.04)
    assert (
        plan.curve.error[20]
        < plan.curve.by_confidence[20]
        < plan.curve.error[0]
        == plan.curve.by_confidence[0]
    )
    assert plan.error_probability[plan.mask].min() >= plan.error_probability[~plan.mask].max()
    assert plan.queue[0] == plan.error_probability.argmax()


def test_only_the_labels_in_mask_are_read(case):
    result, y = case
    labelled = sample_indices(60)
    hidden = torch.full_like(y, 2).index_put((labelled,), y[labelled])
    plans = [plan_review(result, labels, labelled, budget=0) for labels in (y, hidden)]
    assert plans[0].to_dict() == plans[1].to_dict()


def test_label_does_not_affect_its_own_error_probability(case):
    result, y = case
    labelled = sample_indices(400)
    baseline = plan_review(result, y, labelled, budget=0).error_probability
    for index in labelled[:10]:
        is_correct = y[index] == result.prediction[index]
        flipped = y.index_put((index,), (result.prediction[index] + is_correct) % 3)
        probability = plan_review(result, flipped, labelled, budget=0).error_probability
        assert (probability[index].logit() - baseline[index].logit()).abs() < 0.1


def test_a_budget_is_spent_on_the_rows_in_question(case):
    result, y = case
    among = torch.arange(N) % 2 == 0
    for budget, count in [(70, 70), (0.25, 250), (10**6, 1000)]:
        plan = plan_review(result, y, sample_indices(300), budget=budget, among=among)
        assert plan.mask.sum() == plan.mask[among].sum() == count


@pytest.mark.parametrize(
    ("count", "max_error", "advice"),
    [(0, 0.05, "45 labels"), (20, 0.05, "45 labels"), (400, 0.05, "lowest attainable")],
)
def test_what_cannot_be_promised_is_said_plainly(case, count, max_error, advice):
    result, _ = case
    plan = plan_review(result, sample_indices(N) % 3, sample_indices(count), max_error)
    assert plan.mask.all()
    assert not plan.met
    assert "cannot be guaranteed" in plan.verdict
    assert advice in plan.verdict


@pytest.mark.parametrize(
    ("options", "truth", "wrong"),
    [
        ({"threshold": 0.2}, lambda z: z[:, 0] > 0, lambda z: (z[:, 0] > -1.3863) & (z[:, 0] <= 0)),
        ({"multilabel": True}, lambda z: z > 0.2, lambda z: ((z > 0) & (z <= 0.2)).any(dim=1)),
        ({"tolerance": 0.5}, lambda z: 1.5 * z[:, 0], lambda z: z[:, 0].abs() > 1),
    ],
)
def test_wrong_follows_the_task_and_survives_a_file(data, options, truth, wrong, tmp_path):
    z = graphs.points(300, 3)
    analyze_outputs(z if "multilabel" in options else z[:, 0], data, **options).save(
        tmp_path / "result.pt"
    )
    plan = plan_review(
        StabilityResult.load(tmp_path / "result.pt"), truth(z), torch.arange(200), budget=10
    )
    assert f"{wrong(z)[:200].float().mean():.1%} of the 200 labelled" in plan.verdict


def test_bad_arguments_are_named(case, data):
    result, y = case
    for arguments, message in [
        ((result, y, sample_indices(9)), "either"),
        ((result, y[1:], sample_indices(9), 0.1), "`labels`"),
        ((result, y, y[1:] > 0, 0.1), "`mask`"),
        ((result, y, sample_indices(9), 5), "`max_error`"),
        ((replace(result, opinions={}), y, sample_indices(9), 0.1), "again"),
        (
            (analyze_outputs(data.x, data, return_type="embedding"), data.y, data.y > 0, 0.1),
            "embedding",
        ),
    ]:
        with pytest.raises(ValueError, match=message):
            plan_review(*arguments)
