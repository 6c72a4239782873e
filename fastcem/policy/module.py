"""A user's `nn.Module` in place of the network, as a function of one flat vector of weights."""

import copy
from collections.abc import Callable
from typing import Any, TypeAlias

import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.func import functional_call
from torch.nn.functional import one_hot

from fastcem.errors import InputError
from fastcem.policy.features import Features
from fastcem.policy.network import elementwise, lookup

OwnModule: TypeAlias = nn.Module | Callable[[], nn.Module]


def module_for(module: OwnModule | None, seed: int) -> nn.Module | None:
    """A function is called with torch's generator seeded, so that each seed has starting weights of its own."""
    if module is None or isinstance(module, nn.Module):
        return module
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        made = module() if callable(module) else module
    if not isinstance(made, nn.Module):
        raise InputError(f"`module` must be a torch.nn.Module, or a function that makes one, not {made!r:.100}.")
    return made


class ModuleModel:
    """It works on a copy in evaluation mode, so that the policy that learns is the one that played."""

    def __init__(self, module: nn.Module, features: Features, outputs: int) -> None:
        if any(isinstance(part, torch.jit.ScriptModule) for part in module.modules()):
            raise InputError("A scripted module cannot be trained. Pass the nn.Module that it was made from.")
        self._module, self._features = copy.deepcopy(module).to("cpu", torch.float32).eval(), features
        self.sizes = (features.inputs, outputs)
        wanted = f"The module must turn [batch, {features.inputs}] inputs into [batch, {outputs}] outputs"
        try:
            shape = self._module(torch.zeros(3, features.inputs, dtype=torch.float32, device="cpu")).shape
        except Exception as error:
            raise InputError(f"{wanted}, but a batch of 3 raised: {error}") from error
        if shape != (3, outputs):
            raise InputError(f"{wanted}, but a batch of 3 gave {list(shape)}.")
        self._trained = {name: each for name, each in self._module.named_parameters() if each.requires_grad}
        self.weight_count = sum(each.numel() for each in self._trained.values())
        if not self.weight_count:
            raise InputError("The module has no parameter that requires a gradient.")

    def __str__(self) -> str:
        return type(self._module).__name__

    def initial_weights(self, seeds: Tensor) -> Tensor:
        return nn.utils.parameters_to_vector(self._trained.values()).detach().repeat(len(seeds), 1)

    def untrained_state(self) -> dict[str, Tensor]:
        """Buffers and frozen parameters."""
        tensors = [*self._module.named_parameters(), *self._module.named_buffers()]
        return {name: each.detach() for name, each in tensors if name not in self._trained}

    def function(self, weights: Tensor) -> Callable[[Tensor], Tensor]:
        own, scaling = weights[: self.weight_count], weights[self.weight_count :].unflatten(0, (2, -1))
        pieces = own.split([each.numel() for each in self._trained.values()])
        state = {name: piece.view_as(each) for (name, each), piece in zip(self._trained.items(), pieces, strict=True)}
        state |= {name: each.to(weights.device) for name, each in self.untrained_state().items()}

        def outputs_of(rows: Tensor) -> Tensor:
            if self._features.indexed:
                rows = one_hot(rows[:, 0].nan_to_num().long(), self._features.inputs).float()
            outputs: Tensor = functional_call(
                self._module, state, ((rows - scaling[0]) * scaling[1] if scaling.numel() else rows,)
            )
            return outputs.reshape(len(rows), self.sizes[1])  # squeeze() would have dropped a lone row's axis

        return outputs_of

    def array_function(self, weights: Tensor) -> Callable[[NDArray[Any]], NDArray[Any]]:
        function = torch.no_grad()(self.function(weights))

        def outputs(rows: NDArray[Any]) -> NDArray[Any]:
            chunks = torch.tensor(rows, device="cpu").view(-1, rows.shape[-1]).split(4096)
            return torch.cat(list(map(function, chunks))).numpy().reshape(*rows.shape[:-1], self.sizes[1])

        return outputs

    def as_layers(self, weights: Tensor) -> list[nn.Module]:
        module, scaling = copy.deepcopy(self._module), weights[self.weight_count :].unflatten(0, (2, -1))
        trained = [each for each in module.parameters() if each.requires_grad]
        nn.utils.vector_to_parameters(weights[: self.weight_count].clone(), trained)
        if self._features.indexed:
            return [lookup(torch.eye(self._features.inputs)), module]
        return [elementwise(scaling[1], -scaling[0] * scaling[1]), module] if scaling.numel() else [module]

    def unfold(self, folded: Tensor, shift: Tensor, scale: Tensor) -> Tensor:
        return folded[:, : self.weight_count]

    def fold(self, weights: Tensor, shift: Tensor, scale: Tensor) -> Tensor:
        return torch.cat([weights, shift, scale], 1)

    def unfold_gradient(self, gradient: Tensor, shift: Tensor, scale: Tensor) -> Tensor:
        return gradient[:, : self.weight_count]
