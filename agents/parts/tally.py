"""The answer of a search, pooled from its looks."""

import torch
from torch import Tensor, nn

_EAGER = 4.0  # speeds the few weights that correct early answers


class Tally(nn.Module):
    """The classifier of a search, in which most looks show nothing. Each look gives logits of its own. They
    are pooled by log-sum-exp, so that one good look is enough, and by a vote, so that two beat one.

    Only the answer after the last look trains the reader. Those before it are corrected for the looks still
    to come, so that "nothing yet" is not taken for a sure "nothing".
    """

    def __init__(self, features: int, classes: int, looks: int) -> None:
        super().__init__()
        self.read, self.classes, self.looks = nn.Linear(features, classes), classes, looks
        self.vote = nn.Parameter(torch.zeros(()))
        self.early = nn.Linear(1, 2 * classes, bias=False)  # from the share of looks left: a gain and a bias
        nn.init.zeros_(self.early.weight)

    def add(self, look: Tensor, before: Tensor | None, taken: int) -> Tensor:
        """The features after one more look: pooled logits, votes, this look's logits, and the share left."""
        own = pooled = self.read(look).float()
        votes = own.softmax(1)
        if before is not None:
            earlier, voted, *_ = before.split(self.classes, 1)
            pooled, votes = torch.logaddexp(earlier, own), voted + votes
        return torch.cat([pooled, votes, own, torch.full_like(own[:, :1], 1 - taken / self.looks)], 1)

    def forward(self, features: Tensor) -> Tensor:
        pooled, votes, _, left = features.split(self.classes, -1)
        logits, (gain, bias) = pooled + self.vote * votes, self.early(_EAGER * left).chunk(2, -1)
        centred = logits.detach().log_softmax(-1)
        return torch.where(left > 0, centred * (gain / _EAGER).exp() + bias, logits)

    def without_each(self, features: Tensor) -> Tensor:
        """For `(batch, slots, looks, ·)`, the last logits as they would be without each look."""
        own = features.split(self.classes, -1)[2]
        others = own[:, :, None] - 1e4 * torch.eye(self.looks, device=own.device)[..., None]
        votes = own.softmax(-1)
        return others.logsumexp(3) + self.vote * (votes.sum(2, keepdim=True) - votes)

    def clamour(self, features: Tensor) -> Tensor:
        """How far the looks' own logits stray from those of the median look, which shows nothing."""
        own = features.split(self.classes, -1)[2].flatten(0, -2)
        own = own - own.mean(1, keepdim=True)
        return (own - own.detach().median(0).values).abs().mean()


def doubted_errors(logits: Tensor, labels: Tensor, doubt: float) -> Tensor:
    """Cross-entropy, if with probability `doubt` the looks say nothing of the label. It is then as likely as
    it is common in the batch, so no class gains by being given up. `logits` is `(batch, slots, classes)`."""
    truth = logits.softmax(-1).take_along_dim(labels[..., None], 2)[..., 0]
    common = (labels[:, None] == labels).float().mean(1)
    return -(torch.lerp(truth, common, doubt) + 1e-12).log()
