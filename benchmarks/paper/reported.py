"""The figures that the paper prints (Cheng et al., arXiv 2402.08653), in the rows of our tables."""

REPORTED: dict[str, dict[tuple[str, ...], list[float]]] = {
    "table_1": {("The paper",): [0.69, 0.78, 0.82, 0.87, 0.93, 0.97, 0.99]},
    "table_2": {
        ("The paper, no manifold", "stable"): [0.90, 0.84, 0.81],
        ("The paper, no manifold", "unstable"): [0.96, 0.93, 0.91],
        ("The paper", "stable"): [0.99, 0.98, 0.97],
        ("The paper", "unstable"): [0.90, 0.84, 0.81],
    },
    "table_3": {
        ("The paper: Nettack's mix", "Nettack"): [0.725, 0.800, 0.750, 0.750],
        ("The paper: Nettack's mix", "FGA"): [0.850, 0.875, 0.850, 0.875],
        ("The paper: confidence", "Nettack"): [0.925, 0.925, 0.800, 0.750],
        ("The paper: confidence", "FGA"): [0.775, 0.950, 0.700, 0.925],
        ("The paper: SAGMAN", "Nettack"): [0.975, 1.000, 0.950, 0.825],
        ("The paper: SAGMAN", "FGA"): [0.975, 0.975, 0.950, 0.950],
    },
    "table_4": {
        ("The paper", "original, attacked"): [0.791, 0.862, 0.903, 0.927, 0.921],
        ("The paper", "enhanced"): [0.000, 0.000, 0.008, 0.064, 0.078],
        ("The paper", "enhanced, attacked"): [0.000, 0.000, 0.008, 0.067, 0.086],
    },
    "table_8": {
        ("The paper", "DICE 1", "stable"): [0.04, 0.25, 0.12],
        ("The paper", "DICE 1", "unstable"): [0.46, 0.73, 1.83],
        ("The paper", "noise 0.4", "stable"): [0.00, 2.16, 5.70],
        ("The paper", "noise 0.4", "unstable"): [0.00, 4.57, 8.24],
    },
    "table_9": {
        ("The paper", "most stable 20%"): [0.01, 0.09, 0.43],
        ("The paper", "middle 60%"): [0.03, 0.16, 0.56],
        ("The paper", "least stable 20%"): [0.03, 0.19, 0.59],
    },
}
