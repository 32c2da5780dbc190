"""The agents and learning rules by name. Listing them imports neither them nor torch."""

from typing import TYPE_CHECKING

from ..envs.usage.names import Registry

if TYPE_CHECKING:
    from .base import Agent
    from .rules import Rule

AGENTS: "Registry[Agent]" = Registry(
    "agent",
    f"{__package__}",
    {
        "soft": ("soft:Soft", "soft attention that reads and locates (Baeenh 2020)"),
        "ram": ("ram:Ram", "a fixed retina moved by REINFORCE (Mnih et al. 2014)"),
        "cram": ("cram:Cram", "REINFORCE also chooses the window's size (Edel and Lausch 2016)"),
        "dram": ("dram:Dram", "two LSTM layers and a coarse context view (Ba et al. 2015)"),
        "ats": ("ats:Ats", "reads places drawn from a coarse attention map (Katharopoulos and Fleuret 2019)"),
        "draw": ("draw:Draw", "a differentiable Gaussian read (Gregor et al. 2015)"),
        "cnn": ("cnn:Cnn", "the whole image, no attention (Goodfellow et al. 2014)"),
        "mil": ("mil:Mil", "attention pooling over every place of the image (Ilse et al. 2018)"),
        "ctc": ("ctc:Ctc", "the usual text reader: convolutions and CTC (Shi et al. 2017)"),
        "crop": ("crop:Crop", "a classifier that is given the true boxes (Baeenh 2020)"),
        "scout": ("scout:Scout", "a coarse map, a close look, and an early stop"),
        "ram-random": ("controls:RandomRam", "control: ram with glimpses that ignore the image"),
        "ram-oracle": ("controls:OracleRam", "control: ram with glimpses on the true boxes"),
    },
)
register_agent = AGENTS.register

RULES: "Registry[Rule]" = Registry(
    "rule",
    f"{__package__}.rules",
    {
        "reinforce": ("reinforce:Reinforce", "REINFORCE with a learned baseline (Williams 1992)"),
        "leave-one-out": ("leave_one_out:LeaveOneOut", "rollouts of one scene are each other's baseline"),
        "ppo": ("ppo:Ppo", "several clipped steps on each rollout (Schulman et al. 2017)"),
        "backprop": ("backprop:Backprop", "the reader's gradient, through the sensor"),
        "boxes": ("boxes:Boxes", "the true boxes teach the policy, in training only"),
        "survey": ("survey:Survey", "a reader of the whole image learns first, and teaches the policy"),
    },
)
register_rule = RULES.register
