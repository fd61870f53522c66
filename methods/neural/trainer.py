"""The stacked trainer: Adam with early stopping for many small networks at once."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache

import numpy as np
import torch
from torch import Tensor

from ctbench.contracts import Floats, Sample
from ctbench.contracts.types import stored_as
from ctbench.methods.neural.devices import flush_denormals, map_in_stacks
from ctbench.methods.neural.network import Batch, Forward, Network, TrainedNetwork, get_layout
from ctbench.methods.neural.replay import make_step_runner

MAX_VALIDATION_ROWS = 2048
DROPOUT_PATTERNS = 37  # reused cyclically, each time on different rows
BETA1, BETA2, EPSILON = 0.9, 0.999, 1e-8  # Adam's, as in torch
RECORDING_COST = 30_000_000  # on a CPU, recording a step takes as long as training on this many weights × rows
MAX_GPU_IDLE_SHARE = 0.5
SAMPLING_WEIGHT = "<sampling weight>"  # the name of the column that the trainer itself reads


@dataclass(frozen=True)
class Schedule:
    """The batch size, the number of steps and the early stopping of a member's training.

    Attributes:
        batch_size: Rows per minibatch.
        max_steps: The maximum number of optimiser steps.
        check_every: Steps between validation checks. A check updates a moving average of the weights and scores it on
            the validation rows. The member keeps its best average.
        early_stopping_rounds: The member stops when this many consecutive checks have together lowered its
            validation loss by at most `min_delta`.
        averaging: The fraction of the way to the current weights that the average moves at each check.
        min_delta: The largest decrease of the validation loss that does not count as an improvement.
    """

    batch_size: int = 64
    max_steps: int = 2000
    check_every: int = 25
    early_stopping_rounds: int = 6
    averaging: float = 0.3
    min_delta: float = 0.0


@stored_as("stack_member")
@dataclass(frozen=True, eq=False)
class Member:
    """One network to train, with its data and hyperparameters.

    A `SAMPLING_WEIGHT` column weights the loss, which must not apply it again. A row enters each minibatch with
    probability proportional to its weight, so batch statistics are weighted too. Validation takes a weighted mean.

    Attributes:
        network: The architecture and the loss.
        train: The training columns by name, each n or n × width. The loss receives them as its `batch`.
        validation: The same columns for the validation rows. If they are empty, the training rows are used.
        seed: The seed of the initial weights and of the order of the rows.
        schedule: The batch size, the number of steps and the early stopping.
        learning_rate: Adam's learning rate.
        weight_decay: The L2 penalty on the matrices, added to the gradient. Biases have none.
        dropout: The dropout rate, in modules that have dropout.
        settings: Numbers that the loss reads as `net.settings`. They may differ between the members of a stack.
    """

    network: Network
    train: Mapping[str, Floats]
    validation: Mapping[str, Floats]
    seed: int | tuple[int, ...]
    schedule: Schedule = Schedule()
    learning_rate: float = 1e-3
    weight_decay: float = 0.0
    dropout: float = 0.0
    settings: Mapping[str, float] = field(default_factory=dict)


def get_weight_column(rows: Sample) -> dict[str, Floats]:
    """Return the sampling weights as a column to add to a member's `train` or `validation`.

    Args:
        rows: The sample from which the member's other columns come.

    Returns:
        The weights (n), with a mean of 1, under the key `SAMPLING_WEIGHT`. It is empty if `rows` is unweighted.
    """
    return {} if rows.weights is None else {SAMPLING_WEIGHT: rows.relative_weights if len(rows) else rows.weights}


def train_members(members: Sequence[Member], device: str = "cpu") -> list[TrainedNetwork]:
    """Train members in stacks. Each gets the result that it would get alone.

    Args:
        members: The networks to train.
        device: A torch device name.

    Returns:
        The trained networks, in the order of `members`. One that never reaches a finite loss has NaN weights.
    """

    def estimate_bytes(member: Member) -> int:
        layout = get_layout(member.network)
        float_count = 5 * layout.size + 3 * layout.unit_count * member.schedule.batch_size
        if device != "cpu":  # a GPU must hold everything; a CPU's cache only what one step touches
            data_size = sum(column.size for column in member.train.values())
            float_count += data_size + 4 * layout.unit_count * MAX_VALIDATION_ROWS
        return 4 * float_count

    with flush_denormals():
        return map_in_stacks(
            members,
            lambda stack: Trainer(stack, device).train(),
            key=lambda member: (member.network, member.schedule, SAMPLING_WEIGHT in member.train),
            estimate_bytes=estimate_bytes,
            device=device,
        )


@lru_cache(maxsize=8)
def generate_shared_noise(schedule: Schedule, dropout_unit_count: int) -> tuple[Floats, Floats]:
    """Return minibatch positions in [0, 1) (steps × batch size) and dropout uniforms (patterns × units × batch size).

    All members read the same noise, so none depends on the others in its stack; their own seeds shuffle their rows.
    A minibatch is a stratified sample: it has one position in each of `batch_size` equal intervals.
    """
    rng, batch_size = np.random.default_rng(0), schedule.batch_size
    uniforms = rng.random((DROPOUT_PATTERNS, dropout_unit_count, batch_size), dtype=np.float32)
    return (np.arange(batch_size) + rng.random((schedule.max_steps, batch_size))) / batch_size, uniforms


def compute_dropout_masks(uniforms: Tensor, rates: Tensor) -> Tensor:
    """Return 1 / (1 − rate) where a uniform exceeds the rate, and 0 elsewhere."""
    return (uniforms - rates).sign_().clamp_min_(0).mul_(1 / (1 - rates))


def initialize_member(member: Member) -> tuple[Floats, Floats, Floats]:
    """Return a member's initial weight vector, and its shuffled training and validation tables (rows × columns)."""
    rng = np.random.default_rng(member.seed)
    matrices = np.concatenate(list(map(np.ravel, member.network.sample_initial_matrices(rng))), dtype=np.float32)
    weights = np.pad(matrices, (0, get_layout(member.network).size - len(matrices)))
    train, validation = (
        rng.permutation(np.column_stack([columns[name] for name in member.train]).astype(np.float32))
        for columns in (member.train, member.validation)
    )
    return weights, train, (validation if len(validation) else train)[:MAX_VALIDATION_ROWS]


def step_adam(update: Tensor, gradient: Tensor, momentum: Tensor, variance: Tensor, step: Tensor) -> None:
    """Advance the two moments, and write into `update` Adam's step at a learning rate of 1, for each member to scale.

    torch's fused kernel does it in one pass, but is private and may be removed. Its weight decay of 1 clears `update`.
    """
    if hasattr(torch, "_fused_adamw_"):
        torch._fused_adamw_(
            [update], [gradient], [momentum], [variance], [], [step],
            lr=1.0, beta1=BETA1, beta2=BETA2, weight_decay=1.0, eps=EPSILON, amsgrad=False, maximize=False,
        )  # fmt: skip
        return
    momentum.lerp_(gradient, 1 - BETA1)
    variance.lerp_(gradient * gradient, 1 - BETA2)
    denominator = (variance / (1 - BETA2**step)).sqrt_().add_(EPSILON)
    torch.div(momentum, denominator, out=update).div_(BETA1**step - 1)


class Trainer:
    """Trains one stack: members that share a network and a schedule.

    Attributes:
        state: Tensors by name, each with one row for each member that is still in the stack.
        rows: The members' training tables, concatenated (rows × columns).
        column_widths: The width of each named column of those tables.
        shared_masks: The dropout mask of each pattern if all members have the same rate, and otherwise None.
    """

    def __init__(self, members: Sequence[Member], device: str) -> None:
        first = members[0]
        self.network, self.schedule, self.device = first.network, first.schedule, device
        self.layout = get_layout(self.network)
        self.column_widths = {name: int(np.prod(column.shape[1:])) for name, column in first.train.items()}
        self.setting_names = list(first.settings)

        weights, tables, validations = zip(*map(initialize_member, members), strict=True)
        row_counts = np.array([len(table) for table in tables])
        validation_counts = np.array([[len(table)] for table in validations])
        padded_indices = np.arange(validation_counts.max())

        def to_tensor(values: object, dtype: torch.dtype = torch.float32) -> Tensor:
            return torch.tensor(np.asarray(values), dtype=dtype, device=device)

        self.rows = to_tensor(np.concatenate(tables))
        positions, uniforms = generate_shared_noise(self.schedule, self.layout.dropout_unit_count)
        self.positions, self.uniforms = to_tensor(positions, torch.float64), to_tensor(uniforms)
        self.steps_taken = to_tensor([0], torch.int64)
        self.has_dropout = self.layout.dropout_unit_count > 0 and any(member.dropout for member in members)
        self.shared_masks = None
        if self.has_dropout and all(member.dropout == first.dropout for member in members):
            self.shared_masks = compute_dropout_masks(self.uniforms, to_tensor(first.dropout))
        self.has_weight_decay = any(member.weight_decay for member in members)
        initial = to_tensor(weights)
        self.state = {
            "member_index": to_tensor(np.arange(len(members)), torch.int64),
            "weights": initial,
            "average_weights": initial.clone(),
            "best_weights": torch.full_like(initial, torch.nan),
            **{name: torch.zeros_like(initial) for name in ("momentum", "variance", "update")},
            **{name: to_tensor([np.inf] * len(members)) for name in ("best_loss", "target_loss")},
            "stalled_checks": to_tensor([0] * len(members), torch.int64),
            "steps": to_tensor([0] * len(members), torch.int64),
            "row_count": to_tensor(row_counts[:, None], torch.float64),
            "row_offset": to_tensor((row_counts.cumsum() - row_counts)[:, None], torch.int64),
            "validation": to_tensor([table[padded_indices % len(table)].T for table in validations]).contiguous(),
            "validation_weights": to_tensor((padded_indices < validation_counts) / validation_counts, torch.float64),
            "refit_rows": to_tensor([table[: self.network.refit_row_count].T for table in tables]).contiguous(),
            "learning_rate": to_tensor([[member.learning_rate] for member in members]),
            "weight_decay": to_tensor([[member.weight_decay] for member in members]),
            "dropout": to_tensor([[[member.dropout]] for member in members]),
            "settings": to_tensor([[member.settings[name] for name in self.setting_names] for member in members]),
        }
        if SAMPLING_WEIGHT in self.column_widths:
            weight_index = sum(list(self.column_widths.values())[: list(self.column_widths).index(SAMPLING_WEIGHT)])
            # Row i takes the minibatch positions, scaled by the row count, from boundary i − 1 to boundary i.
            boundaries = np.full((len(members), row_counts.max()), np.inf)
            fractions = np.zeros((len(members), len(padded_indices)))
            for index, (table, validation) in enumerate(zip(tables, validations, strict=True)):
                cumulative = table[:, weight_index].cumsum(dtype=float)
                boundaries[index, : len(table) - 1] = cumulative[:-1] * (len(table) / cumulative[-1])
                row_weights = validation[:, weight_index]
                fractions[index, : len(validation)] = row_weights / row_weights.sum(dtype=float)
            self.state["row_boundaries"] = to_tensor(boundaries, torch.float64)
            self.state["validation_weights"] = to_tensor(fractions, torch.float64)

    def train(self) -> list[TrainedNetwork]:
        """Return the members' best averaged weights, in their original order."""
        schedule = self.schedule
        check_count = schedule.max_steps // schedule.check_every
        run_steps, idle_steps = None, 0
        trained: dict[int, TrainedNetwork] = {}
        self.refit()
        for check in range(1, check_count + 1):
            run_steps = run_steps or make_step_runner(self.step, self.device, is_static=self.network.is_static)
            run_steps(schedule.check_every)
            self.refit()
            finished = self.validate(is_first_check=check == 1).cpu()
            if check == check_count or finished.all():
                trained |= self._get_results(torch.ones_like(finished))
                break
            idle_steps += int(finished.sum()) * schedule.check_every
            if self._should_shrink(finished, idle_steps):
                trained |= self._get_results(finished)
                remaining = (~finished).nonzero()[:, 0].to(self.device)
                self.state = {name: values[remaining] for name, values in self.state.items()}
                run_steps, idle_steps = None, 0
        return [trained[index] for index in sorted(trained)]

    def step(self) -> None:
        """Take one Adam step for every member. It changes tensors in place and never reads one on the host."""
        state = self.state
        positions = self.positions.index_select(0, self.steps_taken) * state["row_count"]
        if "row_boundaries" in state:
            positions = torch.searchsorted(state["row_boundaries"], positions, right=True)
        rows = positions.long() + state["row_offset"]
        batch = self.rows.index_select(0, rows.view(-1)).view(*rows.shape, -1).mT
        if self.network.needs_contiguous_batch:
            batch = batch.contiguous()
        weights = state["weights"].detach().requires_grad_()
        loss = self.network.loss(self._build_forward(weights, self._select_dropout_masks()), self._split_columns(batch))
        (gradient,) = torch.autograd.grad(loss.sum(), weights)
        if self.has_weight_decay:
            matrices = slice(self.layout.matrix_size)
            gradient[:, matrices].addcmul_(state["weights"][:, matrices], state["weight_decay"])

        self.steps_taken += 1
        step_adam(state["update"], gradient, state["momentum"], state["variance"], self.steps_taken[0].float())
        state["weights"].addcmul_(state["update"], state["learning_rate"])

    def refit(self) -> None:
        """Update the weights that the network solves for."""
        self.network.refit(self._build_forward(self.state["weights"]), self._split_columns(self.state["refit_rows"]))

    def validate(self, *, is_first_check: bool) -> Tensor:
        """Score the averaged weights, keep each running member's best, and return the mask of finished members."""
        state = self.state
        state["average_weights"].lerp_(state["weights"], 1.0 if is_first_check else self.schedule.averaging)
        net = self._build_forward(state["average_weights"])
        losses = self.network.row_losses(net, self._split_columns(state["validation"]))
        loss = (losses * state["validation_weights"]).sum(dim=1).float()
        is_running = state["stalled_checks"] < self.schedule.early_stopping_rounds
        is_improved = is_running & (loss < state["best_loss"])
        state["best_weights"] = torch.where(is_improved[:, None], state["average_weights"], state["best_weights"])
        state["best_loss"] = torch.where(is_improved, loss, state["best_loss"])
        reached_target = is_running & (loss < state["target_loss"])
        state["target_loss"] = torch.where(reached_target, loss - self.schedule.min_delta, state["target_loss"])
        state["stalled_checks"] = torch.where(reached_target, 0, state["stalled_checks"] + 1)
        state["steps"] = torch.where(is_running, self.steps_taken, state["steps"])
        return state["stalled_checks"] >= self.schedule.early_stopping_rounds

    def _should_shrink(self, finished: Tensor, idle_steps: int) -> bool:
        """Return whether removing the `finished` members is worth recording the step again.

        `idle_steps` sums the steps of finished members since the last recording, the coming interval included.
        """
        if self.device == "cpu":
            return idle_steps * self.layout.size * self.schedule.batch_size > RECORDING_COST
        return int(finished.sum()) > MAX_GPU_IDLE_SHARE * len(finished)

    def _get_results(self, mask: Tensor) -> dict[int, TrainedNetwork]:
        """Return the best weights of the members that `mask` selects, by their indices in the original stack."""
        mask = mask.to(self.device)
        arrays = (self.state[name][mask].cpu().numpy() for name in ("member_index", "best_weights", "steps"))
        return {
            index: TrainedNetwork(self.network, weights.copy(), int(step_count))
            for index, weights, step_count in zip(*arrays, strict=True)
        }

    def _select_dropout_masks(self) -> Tensor | None:
        """Return this step's masks: (members or 1) × dropout units × batch size."""
        if not self.has_dropout:
            return None
        pattern = self.steps_taken % DROPOUT_PATTERNS
        if self.shared_masks is not None:
            return self.shared_masks.index_select(0, pattern)
        return compute_dropout_masks(self.uniforms.index_select(0, pattern), self.state["dropout"])

    def _build_forward(self, weights: Tensor, dropout_masks: Tensor | None = None) -> Forward:
        settings = {name: self.state["settings"][:, index, None] for index, name in enumerate(self.setting_names)}
        return Forward(self.network, weights, settings, dropout_masks)

    def _split_columns(self, table: Tensor) -> Batch:
        columns = table.split_with_sizes(list(self.column_widths.values()), dim=1)
        return dict(zip(self.column_widths, columns, strict=True))
