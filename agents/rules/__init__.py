"""The learning rules of glimpse agents, one a file."""

from .rule import Exploring, Figures, Play, Rule, Unrewarded
