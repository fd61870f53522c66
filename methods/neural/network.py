"""Networks whose weights have a leading member axis, so that one operation serves a whole stack of networks.

Activations are members × features × rows: with rows last, narrow layers and softmax stay vectorised.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor

from ctbench.contracts import Floats
from ctbench.contracts.types import stored_as

type Batch = Mapping[str, Tensor]  # column name → members × width × rows

# Padding each member to whole SIMD vectors gives it the same rounding at every index of a stack.
ALIGNMENT = 32


@stored_as("perceptron")
@dataclass(frozen=True)
class Mlp:
    """The specification of a multilayer perceptron: dense layers with ReLU between them.

    Attributes:
        sizes: The number of inputs, and then each layer's number of outputs.
        copies: The number of independent perceptrons that read the same input. Their outputs are concatenated.
        dropout: Whether dropout follows every ReLU, at the member's rate.
        final_relu: Whether ReLU also follows the last layer.
    """

    sizes: tuple[int, ...]
    copies: int = 1
    dropout: bool = False
    final_relu: bool = False


@stored_as("network_base")
class Network:
    """An architecture and its loss, without weights.

    Subclass it as a frozen dataclass that implements `modules` and `row_losses`. Members whose networks are equal are
    trained in one stack.

    Attributes:
        refit_row_count: The number of training rows that `refit` receives; 0 if the network has no such step.
        is_static: Whether the trainer may record one step and replay it, which is much faster. `loss` must then be a
            pure function of its tensors: no `.item()`, indexing by a tensor, NumPy or Python state.
        needs_contiguous_batch: If false, the transposing copy of each minibatch is skipped. That is faster if only
            matrix products read the wide columns.
    """

    refit_row_count: int = 0
    is_static: bool = False
    needs_contiguous_batch: bool = True

    def modules(self) -> dict[str, Mlp]:
        """Return the network's perceptrons, by the names with which `Forward` calls them."""
        raise NotImplementedError

    def row_losses(self, net: Forward, batch: Batch) -> Tensor:
        """Return each row's loss. Its mean on the validation rows is the criterion for early stopping.

        Args:
            net: Applies the modules with the stack's weights.
            batch: The members' columns by name, each members × width × rows.

        Returns:
            The losses (members × rows).
        """
        raise NotImplementedError

    def loss(self, net: Forward, batch: Batch) -> Tensor:
        """Return each member's training loss (members) under `net` on `batch`: by default the mean of `row_losses`."""
        return self.row_losses(net, batch).mean(dim=1)

    def refit(self, net: Forward, batch: Batch) -> None:
        """Update in place those weights of `net` that are solved for on `batch`, and not learnt by gradient descent.

        It runs before training and before each validation check.
        """

    def sample_initial_matrices(self, rng: np.random.Generator) -> list[Floats]:
        """Return each layer's initial matrix (outputs × inputs), drawn with `rng`. Biases start at 0.

        By default the entries are uniform within ±1/√inputs, as in `nn.Linear`.
        """
        shapes = [(layer.copies * layer.output_size, layer.input_size) for layer in get_layout(self).layers]
        return [rng.uniform(-1, 1, shape) / np.sqrt(shape[1]) for shape in shapes]


@dataclass(frozen=True)
class Layer:
    """One dense layer of a module. Its sizes are those of one copy, and `dropout_slice` indexes the dropout masks."""

    module: str
    input_size: int
    output_size: int
    copies: int
    has_relu: bool
    dropout_slice: slice | None


class WeightLayout:
    """The layout of a network's weights in one flat vector: all matrices, then all biases, then padding.

    Attributes:
        layers: The layers of all modules, in order.
        dropout_unit_count: The number of units that dropout applies to.
        unit_count: The number of units, and so of biases.
        matrix_size: The number of entries in all matrices.
        split_sizes: The length of each matrix, of each bias and of the padding.
        size: The length of the vector.
    """

    def __init__(self, network: Network) -> None:
        self.layers: list[Layer] = []
        self.dropout_unit_count = 0
        for name, mlp in network.modules().items():
            for depth, (input_size, output_size) in enumerate(pairwise(mlp.sizes), start=2):
                has_relu, dropout_slice = mlp.final_relu or depth < len(mlp.sizes), None
                if has_relu and mlp.dropout:
                    dropout_slice = slice(self.dropout_unit_count, self.dropout_unit_count + mlp.copies * output_size)
                    self.dropout_unit_count = dropout_slice.stop
                self.layers.append(Layer(name, input_size, output_size, mlp.copies, has_relu, dropout_slice))
        bias_sizes = [layer.copies * layer.output_size for layer in self.layers]
        matrix_sizes = [layer.copies * layer.output_size * layer.input_size for layer in self.layers]
        self.unit_count, self.matrix_size = sum(bias_sizes), sum(matrix_sizes)
        self.split_sizes = [*matrix_sizes, *bias_sizes, -(self.matrix_size + self.unit_count) % ALIGNMENT]
        self.size = sum(self.split_sizes)


get_layout = cache(WeightLayout)


class Forward:
    """One forward pass of a stack: `net("encoder", x)` applies the module of that name.

    Args:
        network: The members' common network.
        weights: Their flat weight vectors (members × size).
        settings: Their `Member.settings` by name, each members × 1. A loss reads them as `net.settings`.
        dropout_masks: The masks ((members or 1) × dropout units × rows), or None for no dropout.
    """

    def __init__(
        self,
        network: Network,
        weights: Tensor,
        settings: Mapping[str, Tensor] | None = None,
        dropout_masks: Tensor | None = None,
    ) -> None:
        self.settings = settings or {}
        self._dropout_masks = dropout_masks
        layout = get_layout(network)
        segments = weights.split_with_sizes(layout.split_sizes, dim=1)
        self._layers = list(zip(layout.layers, segments, segments[len(layout.layers) :], strict=False))

    def get_first_layer(self, module: str) -> tuple[Tensor, Tensor]:
        """Return views of `module`'s first matrix (members × outputs × inputs) and bias (members × outputs × 1)."""
        layer, matrix, bias = next(entry for entry in self._layers if entry[0].module == module)
        return matrix.view(len(matrix), -1, layer.input_size), bias[:, :, None]

    def __call__(self, module: str, x: Tensor, *, frozen: bool = False) -> Tensor:
        """Apply a module.

        Args:
            module: A key of `Network.modules`.
            x: The inputs (members × inputs × rows).
            frozen: If true, gradients pass through the module but do not reach its weights.

        Returns:
            The outputs (members × (copies · outputs) × rows).
        """
        member_count, _, row_count = x.shape
        for layer, matrix, bias in self._layers:
            if layer.module != module:
                continue
            if frozen:
                matrix, bias = matrix.detach(), bias.detach()
            # Copies share the first layer's input. After it, each copy is a group that reads its own units.
            group_count = member_count * x.shape[1] // layer.input_size
            bias, matrix = bias.reshape(group_count, -1, 1), matrix.reshape(group_count, -1, layer.input_size)
            x = torch.baddbmm(bias, matrix, _regroup_units(x, group_count, row_count))
            x = _regroup_units(x.relu_() if layer.has_relu else x, member_count, row_count)
            if layer.dropout_slice is not None and self._dropout_masks is not None:
                x = x * self._dropout_masks[:, layer.dropout_slice]
        return x


def _regroup_units(x: Tensor, group_count: int, row_count: int) -> Tensor:
    return x if len(x) == group_count else x.view(group_count, -1, row_count)


@stored_as("trained_network")
@dataclass(frozen=True, eq=False)
class TrainedNetwork:
    """One member after training, held in NumPy arrays on the CPU.

    Attributes:
        network: Its architecture.
        weights: The flat vector of its best averaged weights.
        steps: The number of optimiser steps until it stopped.
    """

    network: Network
    weights: Floats
    steps: int

    def __call__(self, module: str, x: Floats) -> Floats:
        """Apply a module, without dropout.

        Args:
            module: A key of `Network.modules`.
            x: The inputs (n × inputs).

        Returns:
            The outputs (n × (copies · outputs)).
        """
        inputs = torch.from_numpy(np.ascontiguousarray(x.T, dtype=np.float32))
        return Forward(self.network, torch.tensor(self.weights)[None])(module, inputs[None])[0].numpy().T.astype(float)
