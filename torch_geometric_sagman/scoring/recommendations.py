"""Score the users of a recommender by their top-k lists."""

from torch import Tensor
from torch_geometric.data import HeteroData

from .._support.checks import check_tensor
from ..config import SAGMANConfig
from ..graphs.accepting import graphs_of
from ..graphs.rows import Device
from ..tasks.inference import check_rows
from ..tasks.lists import Lists
from .analysis import analyze_outputs
from .result import StabilityResult


def analyze_recommendations(
    top_items: Tensor,
    data: HeteroData,
    node_type: str = "user",
    *,
    config: SAGMANConfig | None = None,
    device: Device = None,
    progress: bool = True,
) -> StabilityResult:
    """Rank users by how much a few new interactions would change their recommendations.

    This is `analyze_outputs` for lists. Given the model, `analyze` measures them too.

    Args:
        top_items: [users, k], the ids of each user's recommended items, in any order. Pad short
            lists with -1.
        data: The graph that the recommender read. Reverse edges and features are optional.
        node_type: The type of the users.
        config, device, progress: As in `analyze`.
    """
    lists = Lists().read(check_tensor("top_items", top_items), "top_items")
    check_rows(lists, graphs_of(data, node_type).num_rows, "top_items")
    return analyze_outputs(
        lists,
        data,
        return_type="top_k",
        task_level="node",
        node_type=node_type,
        config=config,
        device=device,
        progress=progress,
    )
