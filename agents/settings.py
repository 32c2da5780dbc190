"""An agent's settings: its own, joined by those of the parts that they choose."""

from collections.abc import Mapping
from typing import Annotated, Any, Self

from pydantic import ConfigDict, Field, model_validator

from ..envs.scenes import Recipe
from ..envs.usage.settings import Settings

Share = Annotated[float, Field(ge=0, le=1)]


class AgentSettings(Settings):
    """A setting such as `rule` chooses a part, and the part's own settings then stand beside the agent's, in
    one flat object. A value for a part that was not chosen is dropped."""

    model_config = ConfigDict(extra="allow")

    recipe: Recipe | None = None
    """Whose defaults the agent takes: an `object` to name, a `search` for something small, or a `text`."""

    def parts(self) -> dict[str, Any]:
        """The settings of each chosen part, by the name of the setting that chose it."""
        return {}

    @classmethod
    def offered(cls) -> dict[str, str]:
        """The settings of all the parts that can be chosen, each with the setting that chooses."""
        return {}

    @classmethod
    def names(cls) -> list[str]:
        return [*cls.model_fields, *cls.offered()]

    @model_validator(mode="after")
    def _with_parts(self) -> Self:
        given, chosen = {**(self.model_extra or {}), **vars(self)}, {}
        for part in self.parts().values():
            chosen |= vars(part.parse("agent", {n: given[n] for n in part.model_fields if n in given}))
        extra: Mapping[str, Any] = {name: value for name, value in chosen.items() if name not in vars(self)}
        object.__setattr__(self, "__pydantic_extra__", extra)
        return self

    def idle(self) -> dict[str, str]:
        unchosen = {name: by for name, by in self.offered().items() if not hasattr(self, name)}
        return super().idle() | {name: f"agent.{by}={getattr(self, by)}" for name, by in unchosen.items()}
