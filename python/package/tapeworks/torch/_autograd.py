"""Native functions in PyTorch's graph. All that a backward pass needs goes through `save_for_backward`."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from .._arguments import borrowable
from .._measures import Measures
from .._native import Function

Callee = TypeVar("Callee", bound=Callable[..., Any])
Context = Any  # What PyTorch passes from `forward` to `backward`. It takes any attribute.
Gradients = Sequence[Tensor | None]

# A saved gradient may become a leaf's own, without a copy, only if no later pass will read it.
_keeps_graph: Callable[[], bool] = getattr(torch._C._autograd, "_get_current_graph_task_keep_graph", lambda: True)


class SecondDerivativeError(ValueError, RuntimeError):
    """A gradient of one of these functions was differentiated again."""


def opaque(function: Callee) -> Callee:
    """`torch.compile` runs such a function as it is, between the graphs before and after it."""
    disabled: Any = torch.compiler.disable(function)
    return disabled


def floats(name: str, value: object) -> Tensor:
    """A tensor in f32 or f64. Half precision is widened."""
    if not isinstance(value, Tensor):
        raise TypeError(f"{name} must be a tensor, got {type(value).__name__}")
    if not value.is_floating_point() or value.layout != torch.strided or value.is_nested:
        raise TypeError(f"{name} must be a dense tensor of floats, got {value.dtype} and {value.layout}")
    return value if value.dtype in (torch.float32, torch.float64) else value.float()


def _array(tensor: Tensor) -> NDArray[Any]:
    # DLPack, unlike `Tensor.numpy`, does not need the NumPy that this torch was built for.
    return np.from_dlpack(tensor.detach().resolve_neg())


def _tensor(array: NDArray[Any]) -> Tensor:
    return torch.from_dlpack(array.__dlpack__())


class Call(NamedTuple):
    """A native function, and its last inputs, which have no gradients."""

    function: Function
    constants: Sequence[NDArray[Any]] = ()

    def run(
        self, inputs: Sequence[Tensor], needs: Sequence[bool] | None = None, cotangents: Sequence[Tensor] | None = None
    ) -> tuple[list[Tensor], list[Tensor], Gradients]:
        """The values, the results without gradients, and the gradients. All tensors are on the CPU."""
        values, found, gradients = self.function.run(
            [*(borrowable(_array(x)) for x in inputs), *self.constants],
            [*(needs or [False] * len(inputs)), *[False] * len(self.constants)],
            cotangents and [borrowable(_array(cotangent)) for cotangent in cotangents],
            torch.get_num_threads(),
        )
        shaped = [None if it is None else _tensor(it.reshape(x.shape)) for it, x in zip(gradients, inputs)]
        return [_tensor(it) for it in values], [_tensor(it) for it in found], shaped or [None] * len(inputs)


class _Final(torch.autograd.Function):
    """Passes gradients on as functions of the anchors, so that differentiating them fails and does not give 0."""

    @staticmethod
    def forward(ctx: Context, gradient: Tensor, *anchors: Tensor) -> Tensor:
        return gradient.clone()

    @staticmethod
    def backward(ctx: Context, *cotangents: Tensor) -> None:
        raise SecondDerivativeError(
            "tapeworks has no second derivative of this function; take its indices or its plan, and compute the loss "
            "from those with torch's own operations"
        )


def final(gradients: Gradients, anchors: Sequence[Tensor]) -> Gradients:
    """What a backward pass returns. The gradients depend on the anchors."""
    if not torch.is_grad_enabled():
        return gradients
    return [None if gradient is None else _Final.apply(gradient, *anchors) for gradient in gradients]


class _Reduced(torch.autograd.Function):
    """A loss with one number for each pair at most. Its cotangent is only a factor, so it saves its gradients."""

    @staticmethod
    def forward(ctx: Context, call: Call, owners: Sequence[int], is_recorded: bool, *inputs: Tensor) -> tuple[Any, ...]:
        values, found, gradients = call.run(inputs, ctx.needs_input_grad[3:] if is_recorded else None)
        # This output stands for the inputs in a second derivative, so that they need not be kept.
        anchor = torch.empty(0, device="cpu")
        ctx.owners = owners
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(anchor, *gradients)
        return *values, found, anchor

    @staticmethod
    def backward(ctx: Context, *cotangents: Tensor | None) -> tuple[Tensor | None, ...]:
        def scaled(gradient: Tensor | None, factor: Tensor | None) -> Tensor | None:
            if gradient is None or factor is None:
                return None
            if factor.ndim:
                return gradient * factor[:, None, None]
            return gradient if factor.item() == 1 and not _keeps_graph() else gradient * factor

        anchor, *gradients = ctx.saved_tensors
        gradients = [scaled(gradient, cotangents[owner]) for gradient, owner in zip(gradients, ctx.owners)]
        return None, None, None, *final(gradients, [anchor, *(it for it in cotangents if it is not None)])


class _Repeated(torch.autograd.Function):
    """Any other function. It saves its inputs, and runs again for its gradients."""

    @staticmethod
    def forward(ctx: Context, call: Call, *inputs: Tensor) -> tuple[Any, ...]:
        ctx.function = call.function
        ctx.save_for_backward(*inputs)
        values, found, _ = call.run(inputs)
        return *values, found

    @staticmethod
    def backward(ctx: Context, *cotangents: Tensor) -> tuple[Tensor | None, ...]:
        inputs, cotangents = ctx.saved_tensors, cotangents[:-1]
        gradients = Call(ctx.function).run(inputs, ctx.needs_input_grad[1:], cotangents)[2]
        return None, *final(gradients, [*inputs, *cotangents])


def on_host(inputs: Sequence[Tensor]) -> tuple[Sequence[Tensor], Callable[[Tensor], Tensor]]:
    """The inputs on the CPU, and what takes a result back to their device."""
    if all(x.is_cpu for x in inputs):
        return inputs, lambda result: result
    device = inputs[0].device
    if any(x.device != device for x in inputs) or device.type == "meta":
        raise ValueError(f"the inputs must hold values on one device, got {', '.join(str(x.device) for x in inputs)}")
    return [x.cpu() for x in inputs], lambda result: result.to(device)


def run(call: Call, inputs: Sequence[Tensor], owners: Sequence[int] | None = None) -> tuple[list[Tensor], list[Tensor]]:
    """Records a call. `owners` is as for `Measures._run`."""
    inputs, back = on_host(inputs)
    if owners is None:
        *values, found = _Repeated.apply(call, *inputs)
    else:
        *values, found, _ = _Reduced.apply(call, owners, torch.is_grad_enabled(), *inputs)
    return [back(it) for it in values], [back(it) for it in found]


class OfTensors(Measures[Tensor]):
    def _floats(self, name: str, value: object) -> Tensor:
        return floats(name, value)

    def _constant(self, name: str, value: object) -> NDArray[Any]:
        if not isinstance(value, Tensor):
            return np.asarray(value)
        if value.requires_grad and torch.is_grad_enabled():
            raise ValueError(f"{name} can have no gradient, got a tensor that requires one; call `detach`")
        if value.dtype == torch.bool:
            value = value.view(torch.uint8)
        return _array((floats(name, value) if value.is_floating_point() else value).cpu())

    def _run(
        self, function: Function, inputs: Sequence[Tensor], constants: Sequence[NDArray[Any]], owners: Sequence[int] | None
    ) -> tuple[list[Tensor], list[Tensor]]:
        return run(Call(function, constants), inputs, owners)
