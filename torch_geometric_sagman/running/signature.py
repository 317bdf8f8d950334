"""Find what a model's `forward` takes, looking through wrappers that hide it."""

import inspect
from inspect import Parameter

from torch.jit import ScriptModule
from torch.nn import DataParallel, Module
from torch.nn.parallel import DistributedDataParallel
from torch_geometric.nn import MessagePassing

REMEDY = "Pass `forward_fn=lambda model, data: ...` to say how to run it."

# Their own `forward` only raises.
_BASE_PACKAGES = ("torch.nn.modules.module", "pytorch_lightning.core", "lightning.pytorch.core")


def without_parallelism(model: Module) -> Module:
    """These wrappers would cut the graph into pieces, or wait for other ranks."""
    while isinstance(model, DataParallel | DistributedDataParallel):
        model = model.module
    return model


def parameters_of(model: Module) -> list[Parameter]:
    """`*args` and `**kwargs` are replaced by the parameters of the module that they reach."""
    own = _own_parameters(without_parallelism(model))
    kinds = {each.kind for each in own}
    inner = _wrapped_module(without_parallelism(model))
    if inner is None or not kinds & {Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD}:
        return own
    named = [each for each in own if not is_variadic(each)]
    num_positional = sum(each.kind != Parameter.KEYWORD_ONLY for each in named)
    passed_on = [
        each
        for each in parameters_of(inner)[
            num_positional if Parameter.VAR_POSITIONAL in kinds else 0 :
        ]
        if each.name not in {parameter.name for parameter in named}
    ]
    if Parameter.VAR_POSITIONAL not in kinds:
        # The wrapper supplies what is required, or else it would name it.
        optional = [each for each in passed_on if each.default is not Parameter.empty]
        return named + [each.replace(kind=Parameter.KEYWORD_ONLY) for each in optional]
    if Parameter.VAR_KEYWORD not in kinds:
        named_on = (each for each in passed_on if not is_variadic(each))
        passed_on = [each.replace(kind=Parameter.POSITIONAL_ONLY) for each in named_on]
    return named[:num_positional] + passed_on + named[num_positional:]


def is_variadic(parameter: Parameter) -> bool:
    return parameter.kind in (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD)


def _own_parameters(model: Module) -> list[Parameter]:
    if hasattr(model, "_orig_mod"):  # From `torch.compile`.
        return parameters_of(model.get_submodule("_orig_mod"))
    if isinstance(model, ScriptModule):
        return [
            Parameter(
                each.name,
                Parameter.KEYWORD_ONLY if each.kwarg_only else Parameter.POSITIONAL_OR_KEYWORD,
                default=each.default_value if each.has_default_value() else Parameter.empty,
            )
            for each in model.forward.schema.arguments[1:]  # type: ignore[attr-defined]
        ]
    if not _has_forward(model):
        raise TypeError(f"{type(model).__name__} defines no `forward`. {REMEDY}")
    return list(inspect.signature(model.forward).parameters.values())


def _has_forward(model: Module) -> bool:
    owner = next(cls for cls in type(model).__mro__ if "forward" in vars(cls))
    return "forward" in vars(model) or not owner.__module__.startswith(_BASE_PACKAGES)


def _wrapped_module(model: Module) -> Module | None:
    """The only child, or the only one that passes messages."""
    children = list(model.children())
    if len(children) > 1:
        children = [
            child
            for child in children
            if any(isinstance(each, MessagePassing) for each in child.modules())
        ]
    return children[0] if len(children) == 1 and _has_forward(children[0]) else None
