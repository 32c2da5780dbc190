"""What remembers the glimpses, and answers from them."""

from pydantic import NonNegativeInt, PositiveInt
from torch import Tensor, nn

from ...envs.usage.settings import Settings, Widths


class CoreSettings(Settings):
    """Of an agent that has `TwoLayers`."""

    hidden: PositiveInt = 128
    """Units in a lower LSTM layer, which reads."""
    upper: PositiveInt = 64
    """Units in an upper LSTM layer, which steers."""
    context: Widths = (8, 16)
    """Channels of the convolutions that read the opening glance."""
    classifier: NonNegativeInt = 0
    """Units in the classifier's hidden layer; 0 for none."""
    shortcuts: bool = True
    """Ours: the classifier also reads the newest glimpse, and a noisy rule's gradient spares the reader."""


class Classifier(nn.Module):
    """Logits from recurrent features, plus a short path from the newest glimpse's own features, which
    lets the reader learn long before the recurrence does. The input is the two joined, glimpse last."""

    def __init__(
        self, recurrent: int, glimpse: int, classes: int, hidden: int = 0, direct: bool = True
    ) -> None:
        super().__init__()
        self.recurrent = recurrent
        self.deep = nn.Sequential(nn.LayerNorm(recurrent) if direct else nn.Identity())
        if hidden:
            self.deep.extend([nn.Linear(recurrent, hidden), nn.ReLU()])
        self.deep.append(nn.Linear(hidden or recurrent, classes))
        self.direct = nn.Linear(glimpse, classes, bias=False) if direct else None

    def forward(self, features: Tensor) -> Tensor:
        logits = self.deep(features[..., : self.recurrent])
        return logits + self.direct(features[..., self.recurrent :]) if self.direct else logits


Memory = tuple[Tensor, Tensor] | None


class TwoLayers(nn.Module):
    """Two LSTM layers: the lower feeds a classifier, the upper a policy.

    With `shield`, the upper layer's input is detached: the policy's noisy gradient trains that layer
    and spares the reader.
    """

    def __init__(self, inputs: int, lower: int, upper: int, shield: bool) -> None:
        super().__init__()
        self.lower, self.upper, self.shield = nn.LSTMCell(inputs, lower), nn.LSTMCell(lower, upper), shield

    def forward(self, inputs: Tensor, state: tuple[Memory, Memory]) -> tuple[Memory, Memory]:
        lower = self.lower(inputs, state[0])
        return lower, self.upper(lower[0].detach() if self.shield else lower[0], state[1])
