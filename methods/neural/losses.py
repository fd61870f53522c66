"""Loss terms of outcome networks: the factual loss, and the penalties that balance a representation across arms."""

from torch import Tensor
from torch.nn.functional import softplus


def outcome_losses(output: Tensor, y: Tensor, *, binary: bool) -> Tensor:
    """Return the elementwise loss of predicted outcomes.

    Args:
        output: The predictions, as logits if `binary`.
        y: The observed outcomes, in the shape of `output`.
        binary: Whether to use the log loss of a 0/1 outcome, and not the squared error.

    Returns:
        The losses, in the shape of `output`.
    """
    return softplus(output) - y * output if binary else (output - y).square()


def compute_linear_discrepancy(representation: Tensor, arm_signs: Tensor) -> Tensor:
    """Return each member's linear discrepancy between two arms (Johansson, Shalit and Sontag 2016).

    It is |p − ½| + √((p − ½)² + ‖p·μ₁ − (1 − p)·μ₀‖²), where p is the treated fraction and μₜ the mean representation
    in arm t.

    Args:
        representation: Φ(x) (members × width × rows).
        arm_signs: 2t − 1 (members × 1 × rows).
    """
    imbalance, mean_difference = arm_signs.mean(dim=(1, 2)) / 2, (representation * arm_signs).mean(dim=2)
    return imbalance.abs() + (imbalance * imbalance + (mean_difference * mean_difference).sum(dim=1) + 1e-12).sqrt()


def compute_squared_mmd(representation: Tensor, one_hot_arms: Tensor) -> Tensor:
    """Return each member's squared linear maximum mean discrepancy (MMD) between the arms.

    It is Σₜ pₜ ‖μₜ − μ‖², where pₜ is arm t's fraction of the batch, μₜ its mean representation and μ the batch's. It
    is divided by the representation's total variance, so that shrinking the representation does not lower it.

    Args:
        representation: Φ(x) (members × width × rows).
        one_hot_arms: The arms received (members × k × rows).
    """
    centered = representation - representation.mean(dim=2, keepdim=True)
    between_arm_squares = (centered @ one_hot_arms.mT).square().sum(dim=1) / one_hot_arms.sum(dim=2).clamp_min(1)
    return between_arm_squares.sum(dim=1) / (centered.square().sum(dim=(1, 2)) + 1e-6)
