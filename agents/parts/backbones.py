"""The early stages of a pretrained timm model, as a frozen reader."""

import logging
import math
from contextvars import ContextVar
from functools import cache
from itertools import product
from typing import Annotated, Any, Literal, NamedTuple, Self

import torch
from pydantic import BeforeValidator, Field
from torch import Tensor, nn
from torch.nn import functional as F

from ...envs.usage.console import notice
from ...envs.usage.errors import UsageError
from ...envs.usage.settings import Settings
from .tones import Tone

_PROBE = 65, 97  # one pixel more than a whole number of cells, at every stride
_USUAL = "resnet18.a1_in1k"
whole_model: ContextVar[object | None] = ContextVar("whole_model", default=None)
"""Stands for the model that timm is building. It builds every stage, and then drops the unused ones."""


class BackboneSettings(Settings):
    """Of whatever reads pixels: how they are toned, and any backbone."""

    tone: Tone = "plain"
    """`standard` evens out brightness and contrast; `local` does so round every pixel; `colour` also gives
    hue as much contrast as brightness."""
    # No `hf-hub:` or `local-dir:`, with which timm would fetch a description just to build the model.
    backbone: Annotated[str, Field(pattern=r"^[\w.-]+$")] | None = None
    """A convolutional timm model, whose pretrained stages come before the agent's own convolutions."""
    depth: Annotated[Literal[4, 8, 16, 32], BeforeValidator(int)] = 8
    """The stride of the last of the backbone's stages that is used."""
    enlarge: Annotated[float, Field(ge=1, le=4)] = 1.0
    """How many times as wide and as tall the backbone's input is made, to suit the size that it learned."""
    probe: bool = True
    """Whether one pass measures the backbone's stages. If not, timm's list is trusted, as in older runs."""

    def idle(self) -> dict[str, str]:
        return super().idle() | dict.fromkeys(
            () if self.backbone else ("depth", "enlarge", "probe"), "no agent.backbone"
        )

    def make_backbone(self, channels: int, joined: bool = False) -> "Backbone | None":
        if not self.backbone:
            return None
        return Backbone(
            self.backbone, self.depth, channels, self.tone == "plain", self.enlarge, joined, self.probe
        )


class Backbone(nn.Module):
    """It has random weights until `load_pretrained`, or until a run's are loaded. With `plain`, its input
    runs from 0 to 1; otherwise it is standardised already. Each scale of a glimpse is read on its own. With
    `joined`, the stage before the last is averaged down, and its channels come first."""

    def __init__(
        self,
        name: str,
        stride: int,
        channels: int,
        plain: bool,
        enlarge: float = 1.0,
        joined: bool = False,
        probe: bool = True,
    ) -> None:
        super().__init__()
        self.name, self.enlarge, self.colours = name, enlarge, 1 if channels % 3 else 3
        self.stride = stride / enlarge  # in the pixels that it is given
        found = _measured_stages(name) if probe else _listed_stages(name)
        if stride not in found:
            cure = f"agent.depth={' or '.join(map(str, found))}, or " * bool(found)
            raise UsageError(
                f"agent.backbone={name} has no stage with a cell for every {stride} pixels: choose {cure}"
                f"another model, such as {_USUAL}"
            )
        self.used = [found[one] for one in (stride // 2, stride) if one in found][0 if joined else -1 :]
        self.multiple = 1 if all(stage.rounds_up for stage in self.used) else stride
        self.stages = self._stages(pretrained=False).requires_grad_(False).eval()
        self.channels = sum(stage.channels for stage in self.used) * (channels // self.colours)
        usual = self.stages.pretrained_cfg
        mean, deviation = (usual["mean"], usual["std"]) if plain else ((0.0,) * 3, (1.0,) * 3)
        self.mean = nn.Buffer(torch.tensor(mean)[:, None, None], persistent=False)
        self.deviation = nn.Buffer(torch.tensor(deviation)[:, None, None], persistent=False)

    def _stages(self, pretrained: bool) -> Any:
        stages = _create(self.name, pretrained=pretrained, out_indices=[stage.number for stage in self.used])
        if hasattr(stages, "blocks") and "stage" in (last := stages.feature_info.get_dicts()[-1]):
            stages.blocks = stages.blocks[: last["stage"]]  # these families run the stages past the last
        return stages

    def load_pretrained(self) -> None:
        notice(f"Loading the weights of {self.name}, which are downloaded once...")
        logging.getLogger("timm.models._builder").setLevel(logging.ERROR)  # it lists the weights left unused
        try:
            with torch.random.fork_rng(devices=[]):
                self.stages.load_state_dict(self._stages(pretrained=True).state_dict())
        except Exception as error:  # each HTTP library has errors of its own, as for a proxy that refuses
            raise UsageError(
                f"could not get the weights of {self.name} from Hugging Face ({type(error).__name__}).\n"
                "Go online once, or copy its cache ($HF_HOME) from another machine, or use --preset small."
            ) from None

    def train(self, mode: bool = True) -> Self:
        return super().train(False)  # its statistics are frozen with its weights

    def forward(self, images: Tensor) -> Tensor:
        each = images.reshape(-1, self.colours, *images.shape[2:])
        if self.enlarge > 1:
            sides = [math.ceil(side * self.enlarge) for side in images.shape[2:]]
            each = F.interpolate(each, sides, mode="bilinear")
        each = (each - self.mean) / self.deviation
        if self.multiple > 1:
            each = F.pad(each, (0, -each.shape[3] % self.multiple, 0, -each.shape[2] % self.multiple))
        *earlier, features = self.stages(each.contiguous(memory_format=torch.channels_last))
        if earlier:
            features = torch.cat([F.avg_pool2d(earlier[0], 2, ceil_mode=True), features], 1)
        return features.reshape(-1, self.channels, *features.shape[2:])


class _Stage(NamedTuple):
    number: int
    channels: int
    rounds_up: bool
    """Whether pixels that do not fill a cell get one. If not, the input is padded."""


@cache
def _measured_stages(name: str) -> dict[int, _Stage]:
    """The last stage of each stride, by one forward pass. What timm says of them does not always hold."""
    with torch.random.fork_rng(devices=[]), torch.no_grad():
        try:
            model = _create(name).eval()
            try:
                maps = model(torch.zeros(1, 3, *_PROBE))
            except RuntimeError:  # some take whole cells only
                maps = model(torch.zeros(1, 3, *(side - 1 for side in _PROBE)))
        except UsageError:
            raise
        except Exception as error:  # timm's models refuse in many ways
            cause = (str(error) or type(error).__name__).splitlines()[0][:100]
            raise UsageError(
                f"agent.backbone={name} gives no feature maps of an image of any size ({cause}): choose a "
                f"convolutional model, such as {_USUAL}"
            ) from None
    return {
        stride: _Stage(index, features.shape[1], bool(extra))
        for index, features in zip(model.feature_info.out_indices, maps, strict=False)
        for stride, extra in product((4, 8, 16, 32), (0, 1))
        if features.shape[2:] == tuple(side // stride + extra for side in _PROBE)
    }


def _listed_stages(name: str) -> dict[int, _Stage]:
    """Stored runs took a stride's place in timm's list for its stage's number, which it is not in every
    model."""
    with torch.random.fork_rng(devices=[]):
        stages = _create(name).feature_info
    return {stride: _Stage(n, stages.info[n]["num_chs"], True) for n, stride in enumerate(stages.reduction())}


def _create(name: str, **keywords: Any) -> Any:
    try:
        import timm
    except ImportError:
        raise UsageError(
            'agent.backbone needs the pretrained extra: pip install ".[pretrained]" in the checkout'
        ) from None
    if not timm.is_model(name):
        raise UsageError(f"timm has no model {name!r}: see timm.list_pretrained() for the names")
    token = whole_model.set(object())
    try:
        return timm.create_model(name, features_only=True, **keywords)
    finally:
        whole_model.reset(token)
