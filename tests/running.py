from torch_geometric_sagman import Predictor, analyze


def run_model(model, data, forward_fn=None):
    return Predictor(model, forward_fn=forward_fn)(data)


def analyze_by_formula(*arguments, **options):
    """Free of the luck of the draws, so that two routes can be compared exactly."""
    return analyze(*arguments, passes=0, **options)
