"""What the mask stages minimise, and the choice between that and Eq. 4."""

from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits, smooth_l1_loss

from vesselflow.flow import FlowLoss
from vesselflow.flow.sampling import sample
from vesselflow.training.lessons import Lesson


def mask_terms(logit: Tensor, target: Tensor, known: Tensor) -> dict[str, Tensor]:
    """Cross-entropy and soft Dice of (B, 1, *spatial) maps, with `known` as each pixel's weight.

    Dice is taken crop by crop, or one wide vessel would outweigh all the thin ones in a batch.
    """
    entropy = binary_cross_entropy_with_logits(logit, target, known)
    probability, target, known = logit.sigmoid().flatten(1), target.flatten(1), known.flatten(1)
    slack = 0.01 * target.shape[1] ** 0.85 + 1  # a crop with next to no vessel counts for little
    marked, shared = ((probability + target) * known).sum(1), (probability * target * known).sum(1)
    return {"cross_entropy": entropy, "dice": ((marked - 2 * shared) / (marked + slack)).mean()}


def field_error(fields: Tensor, lesson: Lesson) -> Tensor:
    """How far the raw fields are from those of the drawn tubes."""
    predicted = sample(fields, lesson.at, lesson.image.shape[2:])
    drawn = ~lesson.fields.isnan()
    error = smooth_l1_loss(predicted, lesson.fields.nan_to_num(), reduction="none", beta=0.1) * drawn
    return (error.sum() + 5 * error[:, 0].sum()) / drawn.sum().clamp(min=1)  # the radius is what gets published


class StageLoss(nn.Module):
    """The loss of the current stage. `terms` holds its parts after each call, for the log."""

    def __init__(self, flow: FlowLoss, field_weight: float = 0.3) -> None:
        super().__init__()
        self.flow, self.field_weight = flow, field_weight
        self.kind = "flow"
        self.terms: dict[str, Tensor] = {}

    def forward(self, prediction: tuple[Tensor, Tensor], lesson: Lesson) -> Tensor:
        logit, fields = prediction
        if self.kind == "flow":
            terms = self.flow(fields, lesson.image, lesson.region)
            total = terms["flow"]
        else:
            terms = {**mask_terms(logit, lesson.target, lesson.known), "fields": field_error(fields, lesson)}
            total = terms["cross_entropy"] + terms["dice"] + self.field_weight * terms["fields"]
        self.terms = {name: value.detach() for name, value in terms.items()}
        return total
