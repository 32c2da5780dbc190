"""Joins ONNX graphs that read one image into a model that reads batches."""

import onnx
from onnx import compose, helper

OUTPUTS = ("symbols", "confidences", "boxes")


def over_batches(body: onnx.GraphProto) -> onnx.GraphProto:
    def batched(name: str, value: onnx.ValueInfoProto) -> onnx.ValueInfoProto:
        kind = value.type.tensor_type
        shape = ["batch", *(axis.dim_value or None for axis in kind.shape.dim)]
        return helper.make_tensor_value_info(name, kind.elem_type, shape)

    outputs = [batched(name, value) for name, value in zip(OUTPUTS, body.output, strict=False)]
    scan = helper.make_node("Scan", ["images"], OUTPUTS[: len(outputs)], body=body, num_scan_inputs=1)
    return helper.make_graph([scan], "agent", [batched("images", body.input[0])], outputs)


def first_or_else(first: onnx.GraphProto, whole: onnx.GraphProto) -> onnx.GraphProto:
    """The outputs of `first` if its extra, last one is true, and else those of `whole`."""

    def renamed(prefix: str) -> list[onnx.ValueInfoProto]:
        return [helper.make_value_info(prefix + value.name, value.type) for value in whole.output]

    graph = compose.add_prefix_graph(first, "first_", rename_inputs=False)
    again = compose.add_prefix_graph(whole, "whole_", rename_inputs=False)
    again.ClearField("input")  # a branch reads the image of the graph round it
    *early, sure = (value.name for value in graph.output)
    kept, chosen = renamed("kept_"), renamed("chosen_")
    copies = [helper.make_node("Identity", [name], [to.name]) for name, to in zip(early, kept, strict=True)]
    keep, names = helper.make_graph(copies, "kept", [], kept), [value.name for value in chosen]
    graph.node.append(helper.make_node("If", [sure], names, then_branch=keep, else_branch=again))
    graph.ClearField("output")
    graph.output.extend(chosen)
    return graph
