"""Models with prescribed outputs, for simulations of the release gate."""

import torch
from torch import nn

from . import graphs


class StoredOutputs(nn.Module):
    """Returns `outputs`, plus `gain` times the feature noise."""

    def __init__(self, outputs, gain=1.0):
        super().__init__()
        self.outputs, self.gain = outputs, gain

    def forward(self, x, edge_index):
        noise = x[:, 0] if self.outputs.dim() == 1 else x[:, : self.outputs.size(1)]
        return self.outputs + self.gain * noise


def build_path_graph(num_nodes, y=None, num_features=1):
    """Return a path whose features are zero, so that only noise on them changes the outputs."""
    data = graphs.to_data(graphs.path(num_nodes), x=torch.zeros(num_nodes, num_features))
    data.y = y
    return data


def hide_labels(y, num_labels):
    """Return `y` as floats, with NaN after the first `num_labels` samples."""
    return y.double().index_fill(0, torch.arange(num_labels, len(y)), torch.nan)
