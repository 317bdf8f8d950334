"""The record schemas of a result file. A stored key never changes; see `RecordSchema`."""

from typing import TYPE_CHECKING, Any

import torch

from .._support.records import RecordSchema
from ..config import SAGMANConfig
from ..tasks.base import Task
from ..tasks.classes import Classes
from ..tasks.lists import Lists
from ..tasks.multilabel import Labels
from ..tasks.vectors import Embedding, Regression
from .diagnostics import Diagnostics

if TYPE_CHECKING:
    from .result import StabilityResult

FORMAT_NAME = "torch_geometric_sagman.StabilityResult"
FORMAT_VERSION = 4

RESULT_SCHEMA = RecordSchema(
    *("score", "feature_score", "structure_score", "flip_probability", "spectral_score"),
    *("edge_score", "edge_distance", "eigenvalues", "manifold", "sampled_edges"),
    *("prediction", "confidence", "degree", "opinions", "ends", "end_types", "train_masks"),
    *("passes", "unmeasured", "reads_edges", "own_flip_rate", "history", "metadata"),
    *("task", "config", "diagnostics", "graphs"),
)
CONFIG_SCHEMA = RecordSchema(
    *("embedding_dim", "laplacian", "feature_dim", "feature_hops", "raw_features"),
    *("input_neighbors", "input_floor", "output_neighbors", "output_floor"),
    *("resistance", "krylov_order", "cluster_levels", "cluster_diameter"),
    *("output_space", "join_input_pairs", "outputs_on_manifold", "num_eigenpairs", "ranking"),
    *("noise_level", "new_edge_share", "num_probes", "tolerance", "max_iterations", "seed"),
)
DIAGNOSTICS_SCHEMA = RecordSchema(
    *("num_components", "embedding_dim", "input_neighbors", "output_neighbors", "eigengap"),
    *("embedding_residual", "distortion_residual", "input_duplicate_share"),
    *("output_duplicate_share", "receptive_field", "reused_manifold", "stage_seconds", "spectrum"),
)
_TASK_KEYS = (
    *("return_type", "threshold", "tolerance", "level", "node_type"),
    *("declared", "rounded_away", "width"),
)
# By the stored `kind`.
TASK_SCHEMAS: dict[str, tuple[type[Task], RecordSchema]] = {
    "classes": (Classes, RecordSchema(*_TASK_KEYS, "floor", "masks", "is_plain")),
    "multilabel": (Labels, RecordSchema(*_TASK_KEYS, "floor", "ceiling")),
    "regression": (Regression, RecordSchema(*_TASK_KEYS, "center", "scale")),
    "embedding": (Embedding, RecordSchema(*_TASK_KEYS, "center", "scale")),
    "recommendations": (Lists, RecordSchema(*_TASK_KEYS)),
}


def serialize_result(result: "StabilityResult") -> dict[str, Any]:
    """Return the record of `result`, which holds only tensors and plain values."""
    _, task_schema = TASK_SCHEMAS[result.task.kind]
    return RESULT_SCHEMA.serialize(result) | {
        "task": {"kind": result.task.kind, **task_schema.serialize(result.task)},
        "config": CONFIG_SCHEMA.serialize(result.config),
        "diagnostics": DIAGNOSTICS_SCHEMA.serialize(result.diagnostics),
        "graphs": list(map(serialize_result, result.graphs)),
    }


def deserialize_result(cls: type["StabilityResult"], record: dict[str, Any]) -> "StabilityResult":
    """Build a result from a record of format 2 or later."""
    if "task" not in record:
        record = _migrate_format_2(record)
    task_record = dict(record["task"])
    task_class, task_schema = TASK_SCHEMAS[task_record.pop("kind")]
    nested = {
        "task": task_schema.deserialize(task_class, task_record),
        "config": CONFIG_SCHEMA.deserialize(SAGMANConfig, record["config"]),
        "diagnostics": DIAGNOSTICS_SCHEMA.deserialize(Diagnostics, record["diagnostics"]),
        "graphs": [deserialize_result(cls, graph) for graph in record["graphs"]],
    }
    return RESULT_SCHEMA.deserialize(cls, record | nested)


def _migrate_format_2(record: dict[str, Any]) -> dict[str, Any]:
    """Format 2 has only `score`, no sample of the edges, and no record of a declared form."""
    task = {key: record.pop(key) for key in ("kind", "return_type", "node_type")}
    task["declared"] = task["return_type"] != "raw"
    record["config"]["join_input_pairs"] = False
    empty_scores = dict.fromkeys(
        ("feature_score", "structure_score", "flip_probability"), torch.empty(0)
    )
    no_edges = torch.empty(2, 0, dtype=torch.long)
    return empty_scores | record | {"task": task, "sampled_edges": no_edges}
