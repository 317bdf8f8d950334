"""A pretend accelerator: it computes on the CPU, but is as strict as CUDA about placement."""

import torch
from torch.utils._mode_utils import no_dispatch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

DEVICE = torch.device("meta")

aten = torch.ops.aten
_TRANSFERS = (aten._to_copy, aten.to, aten.copy_)
_INDEXING = (aten.index, aten.index_put, aten.index_put_)
# On CUDA these make the host wait, for a value, for the size of their result or for an error code.
_WAITING = (
    *("_local_scalar_dense", "equal", "allclose", "nonzero", "masked_select", "bincount", "isin"),
    *("_unique2", "unique_dim", "unique_consecutive", "_linalg_eigh", "_linalg_check_errors"),
)


class OnDevice(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, values):
        strides = values.stride() if values.layout == torch.strided else None
        self = torch.Tensor._make_wrapper_subclass(
            cls, values.shape, strides, dtype=values.dtype, device=DEVICE
        )
        self.held = values
        return self

    def tolist(self):
        return self.cpu().tolist()

    @classmethod
    def __torch_dispatch__(cls, *_):
        raise AssertionError("A tensor was left on the accelerator.")


class Accelerator(TorchDispatchMode):
    """Records what `ran` on it, the torch `calls`, and the size of each of the host's `reads`."""

    def __init__(self, float64=True):
        super().__init__()
        self.float64 = float64
        self.ran, self.calls, self.reads = set(), 0, []

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        kwargs, family = dict(kwargs or {}), func.overloadpacket
        tensors = [each for each in tree_leaves((args, kwargs)) if isinstance(each, torch.Tensor)]
        there = any(isinstance(each, OnDevice) for each in tensors)
        self.calls += 1
        if there and _waits(func, args, kwargs):
            self.reads.append(1)
        if there and family not in _TRANSFERS:
            # Scalars may stay on the CPU, and so may the indices into a tensor on the device.
            checked = [args[0], *args[2:3]] if family in _INDEXING else tensors
            strays = [each for each in checked if not isinstance(each, OnDevice) and each.dim()]
            assert not strays, f"{func} mixes devices"
            self.ran.add(family.__name__)
        if kwargs.get("device") is not None:
            if there and kwargs["device"] != DEVICE:
                self.reads.append(tensors[0].numel())
            there, kwargs["device"] = kwargs["device"] == DEVICE, torch.device("cpu")
        plain_args, kwargs = tree_map_only(OnDevice, lambda each: each.held, (args, kwargs))
        result = func(*plain_args, **kwargs)
        if there and not self.float64 and getattr(result, "dtype", None) == torch.float64:
            raise TypeError("This device, like Apple's MPS, has no float64.")
        if there and torch.Tag.inplace_view in func.tags:
            with no_dispatch():
                func(*args)
        if family.__name__.endswith("_") and not family.__name__.startswith("__"):
            return None if result is None else args[0]
        return tree_map_only(torch.Tensor, OnDevice, result) if there else result


def _waits(func, args, kwargs):
    if func.overloadpacket in _INDEXING:
        return any(each is not None and each.dtype == torch.bool for each in args[1])
    if func.overloadpacket is aten.repeat_interleave:
        return kwargs.get("output_size") is None
    return func.overloadpacket.__name__ in _WAITING
