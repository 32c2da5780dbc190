"""Joins ONNX graphs that read one image into a model that reads batches."""

import copy
import itertools
from collections.abc import Container

import onnx
from onnx import ValueInfoProto as Value
from onnx import helper
from torch import Tensor

from ...agents.base import Trace

OUTPUTS = ("symbols", "confidences", "boxes", "probabilities")
"""Those that an agent's trace lacks are left out."""


def outputs_of(trace: Trace) -> dict[str, Tensor]:
    """Of its first image."""
    return {name: output[0] for name in OUTPUTS if (output := getattr(trace, name)) is not None}


def over_batches(body: onnx.GraphProto, names: list[str]) -> onnx.GraphProto:
    def batched(name: str, value: onnx.ValueInfoProto) -> onnx.ValueInfoProto:
        kind = value.type.tensor_type
        shape = ["batch", *(axis.dim_value or None for axis in kind.shape.dim)]
        return helper.make_tensor_value_info(name, kind.elem_type, shape)

    outputs = [batched(name, value) for name, value in zip(names, body.output, strict=True)]
    scan = helper.make_node("Scan", ["images"], names, body=body, num_scan_inputs=1)
    return helper.make_graph([scan], "agent", [batched("images", body.input[0])], outputs)


def with_exits(graph: onnx.GraphProto, count: int) -> onnx.GraphProto:
    """`graph` gives `count` outputs after each look, and whether the agent stops there. This one runs only
    the nodes that lead to the first stop. The weights stay in the outermost graph, so each is held once."""
    width = count + 1
    exits = [graph.output[start : start + width] for start in range(0, len(graph.output), width)]
    shapes, numbers = {value.name: value for value in graph.value_info}, itertools.count()

    def branch(look: int, done: set[int], stopped: bool) -> onnx.GraphProto:
        """From the nodes that are `done`, to the outputs of `look` if it has `stopped`, or else of any
        later."""
        *given, stops = exits[look]
        outputs = [helper.make_value_info(f"exit_{next(numbers)}", value.type) for value in given]
        names = [value.name for value in outputs]
        if stopped or look == len(exits) - 1:
            own = _leading_to(graph, [value.name for value in given], done)
            ends = [helper.make_node("Identity", [a.name], [b]) for a, b in zip(given, names, strict=True)]
        else:
            own = _leading_to(graph, [stops.name], done)
            stop, go_on = branch(look, done | own, True), branch(look + 1, done | own, False)
            ends = [helper.make_node("If", [stops.name], names, then_branch=stop, else_branch=go_on)]
        nodes = [graph.node[n] for n in sorted(own)]
        known = [shapes[name] for node in nodes for name in node.output if name in shapes]
        return helper.make_graph([*nodes, *ends], f"look_{next(numbers)}", [], outputs, value_info=known)

    whole = branch(0, set(), False)
    whole.input.extend(graph.input)
    whole.initializer.extend(graph.initializer)
    return whole


def as_loop(graph: onnx.GraphProto, count: int, most: int) -> onnx.GraphProto:
    """`graph` gives, after one turn and then after a second, whether to go on and the state; and then `count`
    outputs. This one takes the first turn, repeats the second up to `most` times, and then makes the outputs.
    The loop holds only what those need of it, and what differs from turn to turn."""
    states, outputs = graph.output[:-count], graph.output[-count:]
    pairs = list(zip(states[: len(states) // 2], states[len(states) // 2 :], strict=True))
    olds, news = ({value.name for value in side} for side in zip(*pairs, strict=True))
    closing = _leading_to(graph, [value.name for value in outputs], set(), news | olds)
    if (read := _inputs(graph, closing) | {value.name for value in outputs}) & olds:
        raise ValueError("the outputs need more than the last turn's state")
    kept, repeated = [], set()
    while kept != (wanted := [pair for pair in pairs if pair is pairs[0] or read & {v.name for v in pair}]):
        kept, repeated = wanted, _leading_to(graph, [new.name for _, new in wanted], set(), olds)
        read |= (_inputs(graph, repeated) | {new.name for _, new in kept}) & olds
    repeated -= _following(graph, {graph.input[0].name}) - _following(graph, olds)
    body = _body(graph, repeated, kept)

    ends = {new.name: f"last_{new.name}" for _, new in kept[1:]}
    loop = helper.make_node("Loop", ["turns", *(old.name for old, _ in kept)], [*ends.values()], body=body)
    made = {name for n in repeated for name in graph.node[n].output}
    outer = (_inputs(graph, repeated) | {new.name for _, new in kept}) - made
    opening = _leading_to(graph, [*loop.input, *outer], set())
    after = _renamed(graph, closing - opening, ends)
    given = [helper.make_value_info(ends.get(value.name, value.name), value.type) for value in outputs]
    weights = [*graph.initializer, helper.make_tensor("turns", onnx.TensorProto.INT64, [], [most])]
    return helper.make_graph(
        [*_renamed(graph, opening, {}), loop, *after], "turns", graph.input, given, weights
    )


def _body(graph: onnx.GraphProto, nodes: set[int], state: list[tuple[Value, Value]]) -> onnx.GraphProto:
    own = [*(name for n in nodes for name in graph.node[n].output if name), *(old.name for old, _ in state)]
    inner = {name: f"loop_{name}" for name in own}
    given = [helper.make_value_info(inner[old.name], old.type) for old, _ in state]
    ends = [helper.make_value_info(f"next_{n}", new.type) for n, (_, new) in enumerate(state)]
    copies = [
        helper.make_node("Identity", [inner.get(new.name, new.name)], [end.name])
        for (_, new), end in zip(state, ends, strict=True)
    ]
    turn = helper.make_tensor_value_info("loop_turn", onnx.TensorProto.INT64, [])
    return helper.make_graph([*_renamed(graph, nodes, inner), *copies], "turn", [turn, *given], ends)


def with_own_weights(model: onnx.ModelProto) -> onnx.ModelProto:
    """Moves the weights into the graphs that use them: ONNX Runtime lays out for speed only those of a
    node's own graph."""
    weights, numbers = {one.name: copy.deepcopy(one) for one in model.graph.initializer}, itertools.count()
    del model.graph.initializer[:]

    def supply(graph: onnx.GraphProto) -> None:
        number = next(numbers)
        own = {name: f"graph{number}.{name}" for node in graph.node for name in node.input if name in weights}
        for name, local in own.items():
            graph.initializer.append(weights[name])
            graph.initializer[-1].name = local
        for node in graph.node:
            node.input[:] = [own.get(name, name) for name in node.input]
            for part in node.attribute:
                if part.HasField("g"):
                    supply(part.g)

    supply(model.graph)
    return model


def _renamed(graph: onnx.GraphProto, numbers: set[int], names: dict[str, str]) -> list[onnx.NodeProto]:
    nodes = [copy.deepcopy(graph.node[n]) for n in sorted(numbers)]
    for node in nodes:
        node.ClearField("name")
        for side in (node.input, node.output):
            side[:] = [names.get(name, name) for name in side]
    return nodes


def _inputs(graph: onnx.GraphProto, numbers: set[int]) -> set[str]:
    return {name for n in numbers for name in graph.node[n].input}


def _following(graph: onnx.GraphProto, names: set[str]) -> set[int]:
    """The numbers of the nodes that depend on any of these values."""
    reached, found = set(names), set()
    for n, node in enumerate(graph.node):
        if reached.intersection(node.input):
            reached.update(node.output)
            found.add(n)
    return found


def _leading_to(
    graph: onnx.GraphProto, names: list[str], done: set[int], known: Container[str] = ()
) -> set[int]:
    """The numbers of the nodes that must still run to give these values, besides the `known` ones."""
    maker, found = {name: n for n, node in enumerate(graph.node) for name in node.output if name}, set()
    while names:
        name = names.pop()
        if name not in known and (n := maker.get(name)) is not None and n not in done and n not in found:
            found.add(n)
            names += graph.node[n].input
    return found
