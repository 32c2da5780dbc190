"""A trained agent as one ONNX file, sensor included.

The agent is traced on a single image, and a `Scan` runs that graph over the batch. With every shape
fixed, no arithmetic on shapes is left for run time, and `len(images)` in an agent does no harm.
"""

import copy
import json
import logging
import math
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr, suppress
from importlib import metadata
from io import StringIO
from pathlib import Path

import onnx
import torch
from google.protobuf.message import DecodeError
from onnx import helper
from torch import Tensor, nn
from torch.fx import config

from ...agents.base import Agent
from ...agents.glimpse import GlimpseAgent
from ...agents.parts.norms import HeldNorm
from ...envs.own.preparing import Preparation
from ...envs.usage.collecting import seldom_collecting
from ...envs.usage.errors import UsageError, blamed_line, writing
from ..store.folder import write_whole
from .graphs import as_loop, outputs_of, over_batches, with_exits, with_own_weights
from .sessions import as_input, open_session
from .turns import TwoTurns, most_turns

_PRODUCER, _OPSET = "glimpsegym", 20
_TOLERANCES = {"symbols": 0, "confidences": 1e-3, "boxes": 0.1, "probabilities": 1e-3}  # boxes are in pixels
_FEW_TURNS = 3  # so few are traced as quickly one by one, and then run faster than a loop
_MOST_EXITS = 24  # each is a graph within a graph, and protobuf allows only so many


class _OneImage(nn.Module):
    def __init__(self, agent: Agent) -> None:
        super().__init__()
        self.agent = copy.deepcopy(agent).cpu()
        self.eval().requires_grad_(False)
        for part in self.modules():
            if isinstance(part, nn.Sequential):
                _pool_last(part)

    def forward(self, image: Tensor) -> tuple[Tensor, ...]:
        """From `(height, width, channels)` to `OUTPUTS`, which have no batch axis either."""
        return tuple(self.outputs(image).values())

    def outputs(self, image: Tensor) -> dict[str, Tensor]:
        return outputs_of(self.agent.see(image.permute(2, 0, 1)[None]))


class _WithExits(_OneImage):
    """`OUTPUTS` as they stand at each of the looks after which it may stop, each followed by whether it
    has."""

    agent: GlimpseAgent

    def forward(self, image: Tensor) -> tuple[Tensor, ...]:
        agent, outputs, last = self.agent, [], self.agent.budget - 1
        logs = agent.exit_points(agent.spec.turn(image.permute(2, 0, 1)[None]))
        for look, log in enumerate(logs, 1):
            if look % math.ceil(last / _MOST_EXITS) == 0 or look == last:
                outputs += [*outputs_of(agent.for_the_task(log.trace())).values(), log.done[0]]
        return tuple(output.clone() for output in outputs)


def _pool_last(block: nn.Sequential) -> None:
    """A rising function commutes with a maximum, and ONNX Runtime fuses it into the convolution before."""
    match list(block):
        case [nn.Conv2d(), nn.MaxPool2d() as pool, HeldNorm() as norm, nn.ReLU()] if norm.weight.min() > 0:
            del block[1]
            block.append(pool)


def export(
    agent: Agent, preparation: Preparation, file: Path, check_images: Tensor, graph: bytes | None = None
) -> None:
    """Writes the file, if it reads `check_images` `(batch, channels, height, width)` as the agent does.
    `graph` saves tracing it again."""
    if file.exists() and not _is_ours(file):
        raise UsageError(f"{file} is not a file that export wrote: choose another --out")
    model = checked_model(agent, check_images, graph)
    steps = preparation.model_dump(mode="json") | {"direction": agent.spec.direction}
    notes = {"alphabet": agent.spec.alphabet, "preparation": steps}
    if wanted := agent.recall_threshold:
        notes["threshold"] = {agent.spec.alphabet[wanted.symbol]: wanted.threshold}
    helper.set_model_props(model, {name: json.dumps(note) for name, note in notes.items()})
    with writing(file):
        file.parent.mkdir(parents=True, exist_ok=True)
    write_whole(file, model.SerializeToString())


def _is_ours(file: Path) -> bool:
    with suppress(OSError, DecodeError):
        return onnx.load(file, "protobuf", load_external_data=False).producer_name == _PRODUCER
    return False


def checked_model(agent: Agent, images: Tensor, graph: bytes | None = None) -> onnx.ModelProto:
    if agent.given_boxes:
        raise UsageError("this agent needs the true boxes, so it reads no new images and cannot be exported")
    reader, images = _OneImage(agent), images.cpu()
    with torch.no_grad():
        rows = [reader.outputs(image.permute(1, 2, 0)) for image in images]
    expected = {name: torch.stack([row[name] for row in rows]) for name in rows[0]}
    if graph:
        with suppress(Exception):  # another release of ONNX Runtime may refuse it
            return _checked(onnx.load_from_string(graph), images, expected)
    if most_turns(reader.agent) > _FEW_TURNS:
        with suppress(Exception):  # a plug-in's turns may differ in ways that a loop cannot follow
            return _checked(_looped(reader.agent, images[0], list(expected)), images, expected)
    try:
        model = _model(reader, images, list(expected))
        open_session(model.SerializeToString())
    except Exception as error:  # tracing runs the user's code, and three libraries
        raise UsageError(
            f"this agent cannot be exported: {_cause(error)}\nIts pass must use torch operations that ONNX "
            "has, and no `if` or loop that depends on the pixels."
        ) from error
    return _checked(model, images, expected)


def _checked(model: onnx.ModelProto, images: Tensor, expected: dict[str, Tensor]) -> onnx.ModelProto:
    """Rounding can break a tie the other way, so an odd answer and a few looks may differ."""
    given = map(torch.as_tensor, open_session(model.SerializeToString()).run(None, as_input(images)))
    same = torch.stack(
        [
            ((one - other).abs() <= _TOLERANCES[name]).flatten(1).all(1)
            for one, (name, other) in zip(given, expected.items(), strict=True)
        ]
    )
    count, answers, anything = same.shape[1], int((~same[0]).sum()), int((~same.all(0)).sum())
    if answers > 1 + count // 50 or anything > count // 4:
        raise UsageError(
            f"the exported graph differs from the run on {anything} of {count} images, and was not kept.\n"
            "The agent's pass must be deterministic, and keep nothing from one call to the next."
        )
    return model


def _looped(agent: Agent, image: Tensor, names: list[str]) -> onnx.ModelProto:
    """Two turns are traced, however many there are. The optimiser waits until they are a loop, since it would
    take what the first turn gives for constants."""
    from onnxscript import optimizer  # it takes a second to import, and a kept graph does without it

    image = image.permute(1, 2, 0).contiguous()
    traced = _traced(TwoTurns(agent, image), image, optimise=False)
    model = _batched(traced, as_loop(traced.graph, len(names), most_turns(agent) - 1), names)
    with _quiet():
        return with_own_weights(optimizer.optimize(model))


def _model(reader: _OneImage, images: Tensor, names: list[str]) -> onnx.ModelProto:
    image = images[0].permute(1, 2, 0).contiguous()
    agent = reader.agent
    plain = isinstance(agent, GlimpseAgent) and type(agent).forward is GlimpseAgent.forward
    stops = plain and agent.stop_policy
    whole = _traced(_WithExits(agent) if stops else reader, image)
    return _batched(whole, with_exits(whole.graph, len(names)) if stops else whole.graph, names)


def _batched(whole: onnx.ModelProto, body: onnx.GraphProto, names: list[str]) -> onnx.ModelProto:
    return helper.make_model(
        over_batches(body, names),
        opset_imports=whole.opset_import,
        functions=whole.functions,
        ir_version=whole.ir_version,
        producer_name=_PRODUCER,
        producer_version=metadata.version("glimpsegym"),
    )


def _traced(reader: nn.Module, image: Tensor, optimise: bool = True) -> onnx.ModelProto:
    with _quiet(), _without_stack_traces():
        traced = torch.export.export(reader, (image,), strict=False)
        for node in traced.graph.find_nodes(op="call_function", target=torch.ops.aten.clamp.default):
            if node.meta["val"].is_floating_point():  # the exporter fails on bounds such as (0.01, 1)
                node.args = tuple(float(one) if isinstance(one, int) else one for one in node.args)
        _prune(traced)
        program = torch.onnx.export(traced, opset_version=_OPSET, verbose=False, optimize=optimise)
    assert program is not None
    model = program.model_proto
    graph = model.graph
    for part in (graph, *graph.node, *graph.input, *graph.output, *graph.value_info, *graph.initializer):
        part.ClearField("metadata_props")  # stack traces, with this machine's paths
    return model


def _prune(traced: torch.export.ExportedProgram) -> None:
    """A pass also works out rewards and windows that no output needs. The ONNX exporter would trace them all
    again, along with torch's checks of each cast."""
    checks = torch.ops.aten._assert_tensor_metadata.default
    for node in traced.graph.find_nodes(op="call_function", target=checks):
        traced.graph.erase_node(node)
    traced.graph.eliminate_dead_code()
    traced.graph_module.recompile()


@contextmanager
def _quiet() -> Iterator[None]:
    """The exporters report on their own insides, and print whole graphs when they fail."""
    before = logging.root.manager.disable
    logging.disable()
    try:
        with warnings.catch_warnings(action="ignore"), redirect_stderr(StringIO()), seldom_collecting():
            yield
    finally:
        logging.disable(before)


@contextmanager
def _without_stack_traces() -> Iterator[None]:
    before = getattr(config, "do_not_emit_stack_traces", False)  # torch 2.11 lacks it
    config.do_not_emit_stack_traces = True
    try:
        yield
    finally:
        config.do_not_emit_stack_traces = before


def _cause(error: BaseException) -> str:
    """The first line of the innermost error, and the agent's line that it came from."""
    line = blamed_line(error)
    while error.__cause__:
        error = error.__cause__
    text = (str(error).strip() or type(error).__name__).splitlines()[0][:160]
    return f"{text}, in {line}"
