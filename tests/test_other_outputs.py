import pytest
import torch
from torch.distributions import Bernoulli, kl_divergence
from torch.nn.functional import logsigmoid

from torch_geometric_sagman import (
    DICE,
    ConstantOutputError,
    GaussianFeatureNoise,
    InterClusterEdgeEnhance,
    analyze,
    analyze_outputs,
)

from . import reference


def label_kld(clean, changed):
    return kl_divergence(Bernoulli(logits=clean), Bernoulli(logits=changed)).sum(dim=1)


def squared_distance(clean, changed):
    return (clean - changed).square().sum(dim=1)


@pytest.mark.parametrize(
    ("columns", "options", "distance"),
    [
        (3, {"multilabel": True}, label_kld),
        (1, {}, label_kld),
        (3, {"return_type": "embedding"}, squared_distance),
        (1, {"return_type": "embedding"}, squared_distance),
    ],
    ids=["multilabel", "binary", "embedding", "regression"],
)
@torch.no_grad()
def test_the_ranking_tracks_the_measured_change(model, data, columns, options, distance):
    def outputs(model, graph):
        return model(graph.x, graph.edge_index)[:, :columns]

    score, clean = analyze(model, data, forward_fn=outputs, **options).score, outputs(model, data)
    for perturb in (GaussianFeatureNoise(0.7, seed=0), DICE(rate=0.25, seed=0)):
        change = sum(distance(clean, outputs(model, perturb(data))) for _ in range(100))
        assert reference.rho(score, change) > 0.6


def test_one_label_is_a_binary_classifier(logits, data):
    binary = analyze_outputs(logits[:, 0], data)
    label = analyze_outputs(logits[:, :1], data, multilabel=True)
    torch.testing.assert_close(label.score, binary.score, rtol=1e-3, atol=1e-7)
    assert torch.equal(label.prediction.flatten(), binary.prediction.bool())


def test_every_form_of_labels_agrees(logits, data):
    expected = analyze_outputs(logits / 2, data, multilabel=True).score
    for form, return_type in [(torch.sigmoid, None), (logsigmoid, "log_probs")]:
        result = analyze_outputs(form(logits / 2), data, multilabel=True, return_type=return_type)
        assert reference.rho(result.score, expected) > 0.999


def test_an_embedding_has_no_units_origin_or_axes(logits, data):
    rotation = torch.linalg.qr(torch.arange(9.0).view(3, 3).cos())[0]
    first, second = (
        analyze_outputs(each, data, return_type="embedding")
        for each in (logits, 1e-6 * (logits @ rotation + 50))
    )
    torch.testing.assert_close(first.score, second.score, rtol=1e-2, atol=1e-6)
    assert first.model_score == pytest.approx(second.model_score, rel=1e-2)


@pytest.mark.parametrize("options", [{"multilabel": True}, {"return_type": "embedding"}])
def test_bad_outputs_are_refused(logits, data, options):
    with pytest.raises(ConstantOutputError):
        analyze_outputs(5 + 2e-7 * logits.tanh(), data, **options)
    with pytest.raises(ValueError, match="NaN"):
        analyze_outputs(logits.sqrt(), data, **options)


def test_an_encoder_is_hardened_by_the_rule_that_needs_no_classes(model, data):
    hardened = InterClusterEdgeEnhance(model, return_type="embedding", k=9)(data)
    worst = analyze(model, data, return_type="embedding").most_unstable(k=9)
    assert hardened.enhanced_mask[worst].all()
    assert hardened.num_edges > data.num_edges
    with pytest.raises(ValueError, match="predictions that can agree"):
        InterClusterEdgeEnhance(model, return_type="embedding", rule="agreeing")(data)
