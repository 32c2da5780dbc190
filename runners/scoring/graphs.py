"""Joins ONNX graphs that read one image into a model that reads batches."""

import copy
import itertools

import onnx
from onnx import helper

OUTPUTS = ("symbols", "confidences", "boxes", "probabilities")
"""Those that an agent's trace lacks are left out."""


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
    """`graph` gives, after one look and then after a second: whether to go on, `count` outputs, and the
    state. This one takes the first look, and then repeats the second up to `most` times, until it may
    stop."""
    first, second = graph.output[: len(graph.output) // 2], graph.output[len(graph.output) // 2 :]
    before = _leading_to(graph, [value.name for value in first], set())
    nodes = [
        copy.deepcopy(graph.node[n]) for n in sorted(_leading_to(graph, [v.name for v in second], before))
    ]
    # The loop has weights of its own: ONNX Runtime lays out for speed only those of a node's own graph.
    used = {name for node in nodes for name in node.input}
    weights = [copy.deepcopy(one) for one in graph.initializer if one.name in used]
    inner = {part.name: f"loop_{part.name}" for part in (*first, *weights)}
    for node in nodes:
        node.input[:] = [inner.get(name, name) for name in node.input]
    for one in weights:
        one.name = inner[one.name]
    turn = helper.make_tensor_value_info("loop_turn", onnx.TensorProto.INT64, [])
    carried = [helper.make_value_info(inner[value.name], value.type) for value in first]
    body = helper.make_graph(nodes, "look", [turn, *carried], second, weights)

    ends = [helper.make_value_info(f"last_{value.name}", value.type) for value in first[1:]]
    loop = helper.make_node(
        "Loop", ["loop_turns", *(v.name for v in first)], [v.name for v in ends], body=body
    )
    weights = [*graph.initializer, helper.make_tensor("loop_turns", onnx.TensorProto.INT64, [], [most])]
    opening = [graph.node[n] for n in sorted(before)]
    return helper.make_graph([*opening, loop], "looks", graph.input, ends[:count], weights)


def _leading_to(graph: onnx.GraphProto, names: list[str], done: set[int]) -> set[int]:
    """The numbers of the nodes that must still run to give these values."""
    maker, found = {name: n for n, node in enumerate(graph.node) for name in node.output}, set()
    while names:
        if (n := maker.get(names.pop())) is not None and n not in done and n not in found:
            found.add(n)
            names += graph.node[n].input
    return found
