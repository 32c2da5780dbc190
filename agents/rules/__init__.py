"""The learning rules of glimpse agents, one a file."""

from .backprop import Backprop
from .boxes import Boxes
from .leave_one_out import LeaveOneOut
from .ppo import Ppo
from .reinforce import Reinforce
from .rule import Play, Rule

__all__ = ["Backprop", "Boxes", "LeaveOneOut", "Play", "Ppo", "Reinforce", "Rule"]
