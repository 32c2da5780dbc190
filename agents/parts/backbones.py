"""The early stages of a pretrained timm model, as a frozen reader."""

import logging
import math
from typing import Annotated, Any, Literal, Self

import torch
from pydantic import BeforeValidator, Field
from torch import Tensor, nn
from torch.nn import functional as F

from ...envs.usage.console import notice
from ...envs.usage.errors import UsageError
from ...envs.usage.settings import Settings
from .tones import Tone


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

    def idle(self) -> dict[str, str]:
        return super().idle() | dict.fromkeys(
            () if self.backbone else ("depth", "enlarge"), "no agent.backbone"
        )

    def make_backbone(self, channels: int) -> "Backbone | None":
        if not self.backbone:
            return None
        return Backbone(self.backbone, self.depth, channels, self.tone == "plain", self.enlarge)


class Backbone(nn.Module):
    """It has random weights until `load_pretrained`, or until a run's are loaded. With `plain`, its input
    runs from 0 to 1; otherwise it is standardised already. Each scale of a glimpse is read on its own."""

    def __init__(self, name: str, stride: int, channels: int, plain: bool, enlarge: float = 1.0) -> None:
        super().__init__()
        self.name, self.enlarge, self.colours = name, enlarge, 1 if channels % 3 else 3
        self.stride = stride / enlarge  # in the pixels that it is given
        strides = _create(name).feature_info.reduction()
        if stride not in strides:
            raise UsageError(f"{name} has no stage of stride {stride}: choose a convolutional agent.backbone")
        self.stage = len(strides) - 1 - strides[::-1].index(stride)
        self.stages = self._stages(pretrained=False).requires_grad_(False).eval()
        self.channels: int = self.stages.feature_info.channels()[0] * (channels // self.colours)
        usual = self.stages.pretrained_cfg
        mean, deviation = (usual["mean"], usual["std"]) if plain else ((0.0,) * 3, (1.0,) * 3)
        self.mean = nn.Buffer(torch.tensor(mean)[:, None, None], persistent=False)
        self.deviation = nn.Buffer(torch.tensor(deviation)[:, None, None], persistent=False)

    def _stages(self, pretrained: bool) -> Any:
        stages = _create(self.name, pretrained=pretrained, out_indices=[self.stage])
        if blocks := getattr(
            stages, "blocks", None
        ):  # these families keep, and run, the stages past the last
            stages.blocks = blocks[: stages.feature_info.get("stage")[0]]
        return stages

    def load_pretrained(self) -> None:
        notice(f"Loading the weights of {self.name}, which are downloaded once...")
        logging.getLogger("timm.models._builder").setLevel(logging.ERROR)  # it lists the weights left unused
        try:
            with torch.random.fork_rng(devices=[]):
                self.stages.load_state_dict(self._stages(pretrained=True).state_dict())
        except (OSError, RuntimeError) as error:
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
        (features,) = self.stages(
            ((each - self.mean) / self.deviation).contiguous(memory_format=torch.channels_last)
        )
        return features.reshape(-1, self.channels, *features.shape[2:])


def _create(name: str, **keywords: Any) -> Any:
    try:
        import timm
    except ImportError:
        raise UsageError(
            'agent.backbone needs the pretrained extra: pip install ".[pretrained]" in the checkout'
        ) from None
    if not timm.is_model(name):
        raise UsageError(f"timm has no model {name!r}: see timm.list_pretrained() for the names")
    try:
        return timm.create_model(name, features_only=True, **keywords)
    except RuntimeError as error:
        if keywords.get("pretrained"):
            raise
        raise UsageError(f"agent.backbone={name} is not possible: {error}") from None
