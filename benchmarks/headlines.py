"""The README's figures, read from the tables of the manual."""

from . import pages
from .tables import print_table


def table_in(page: str, command: str) -> dict[str, dict[str, str]]:
    """The first table, by the first cell of a row and then by the title of a column."""
    figures = pages.figures_of(pages.ROOT / "docs" / "measurements" / f"{page}.md")[command]
    header, _, *rows = (
        [cell.strip(" *") for cell in line.split("|")[1:-1]]
        for line in figures.split("\n\n")[0].splitlines()
    )
    return {row[0]: dict(zip(header, row, strict=True)) for row in rows}


def headlines() -> list[list[str]]:
    ranking = table_in("ranking", "quality held-out")
    flips = {name: float(row["Flips"]) for name, row in ranking.items()}
    sampling = flips.pop("Baseline: plain sampling, 8 passes")
    free = max(rho for name, rho in flips.items() if name.startswith("Baseline"))
    review = table_in("decisions", "review nodes")["Mean"]
    steady = table_in("remedies", "steadiness held-out")
    loss, dropping = steady["StabilityLoss"], steady["Dropping edges"]
    return [
        [
            "Rank correlation with the true flip rate, over 25 cases",
            f"{flips['`analyze`']:.2f}",
            f"{free:.2f} by margin and degree; {sampling:.2f} by plain sampling",
        ],
        [
            "Area under the curve for finding wrong predictions, over the same",
            f"{float(review['AUROC']):.2f}",
            f"{float(review['AUROC of confidence']):.2f} by the model's confidence",
        ],
        *(
            [
                f"Flips under {change} after steady training, over 4 cases",
                loss[column],
                f"{dropping[column]} by dropping edges",
            ]
            for change, column in [("edge changes", "Flips, DICE"), ("noise", "Flips, noise")]
        ),
        speed(),
    ]


def speed() -> list[str]:
    seconds = table_in("speed", "speed --repeats 2")
    nodes, ours, peers = (
        seconds[row]["Generated"] for row in ("Nodes", "Ours, whole", "Peers, together")
    )
    return [
        f"Seconds on two cores to score the outputs for {nodes} generated nodes",
        f"{float(ours):.0f}",
        f"{float(peers):.0f} for three stages of the SAGMAN authors' stack",
    ]


def main() -> None:
    print_table(["Measure", "Ours", "Beside"], headlines())


if __name__ == "__main__":
    main()
