"""The loss: a softmax over each query's positive and negatives, plus the model's penalties."""

import torch.nn.functional as F
from torch import Tensor, nn

from tkgdist.models import Entities, Model, Queries
from tkgdist.ops.log_sum_exp import log_sum_exp_excluding
from tkgdist.training.batches import Batch


class SampledSoftmaxLoss(nn.Module):
    """The complete forward pass as one module, because DDP tracks only calls to `forward`."""

    def __init__(self, model: Model, sampled: bool) -> None:
        super().__init__()
        self.model, self.sampled = model, sampled

    def forward(
        self,
        batch: Batch,
        subject_rows: Tensor,
        candidates: Entities,
        penalty_fraction: Tensor,
        shared_penalty_weight: float,
    ) -> Tensor:
        """Return the scalar sum of this rank's query losses.

        Args:
            batch: This rank's shard of the step.
            subject_rows: [groups, 2 * width, row_width], the entity rows of `batch.subject`.
            candidates: The negatives if `sampled`, else all entities.
            penalty_fraction: A scalar factor on each query's penalty.
            shared_penalty_weight: The factor on `model.shared_penalty()`.
        """
        model = self.model
        queries = Queries(batch.subject, batch.relation, batch.time, batch.fact)
        subjects = model.encode(subject_rows, batch.time)
        question = model.ask(subjects, queries)
        scores = model.score(question, queries, candidates)
        if self.sampled:
            # A query's positive is the subject of its reciprocal, in the other half of the group.
            positives = subjects.roll(subjects.shape[1] // 2, dims=1)
            # The biases subtract the log inclusion probability from each logit (logQ correction).
            positive_logits = model.score_answers(question, positives) + batch.positive_bias
            negative_log_sum, _ = log_sum_exp_excluding(
                scores, batch.negative_bias, batch.positive_column
            )
        else:
            zero_bias = batch.weight.new_zeros(scores.shape[-1])
            negative_log_sum, positive_logits = log_sum_exp_excluding(
                scores, zero_bias, batch.positive
            )
        losses = F.softplus(negative_log_sum - positive_logits)
        losses = losses + penalty_fraction * question.penalty
        return (losses * batch.weight).sum() + shared_penalty_weight * model.shared_penalty()
