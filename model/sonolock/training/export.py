"""Traces the step into the shipped ONNX graphs: `python -m sonolock.training.export`.

The graphs hold no weights. They name them as external data, which the runtime supplies.
Each part of the step has a graph in the CPU's form and one in the GPU's: see docs/gpu.md.
"""

from typing import Any

import numpy as np
import onnx
import onnx_ir as ir
import torch
from onnx_ir.passes.common import (
    CommonSubexpressionEliminationPass,
    RemoveUnusedNodesPass,
    ShapeInferencePass,
)
from torch import Tensor, nn

from sonolock.landmark.inputs import Inputs, Layout
from sonolock.landmark.network import Network
from sonolock.landmark.presets import ARCHITECTURES, Architecture
from sonolock.landmark.quantisation import FEATURE_ZERO, is_quantisable, quantised
from sonolock.landmark.resampler import Resampler
from sonolock.landmark.step import Step
from sonolock.landmark.weights import SHIPPED

_RESHAPES = ("Reshape", "Squeeze", "Unsqueeze")
# Each part's pools, and its output.
_PARTS = {
    "locate": (["filters"], "peaks"),
    "remember": (["templates"], "new_templates"),
    "learn": (["filters", "templates"], "new_filters"),
}


class _Part(nn.Module):
    """One part of the step, with what comes before and after it in a launch."""

    def __init__(self, step: Step, form: str, part: str) -> None:
        super().__init__()
        self.step, self.form, self.part = step, form, part
        self.resampler = Resampler(step.architecture.patch_px)

    def forward(self, fed: dict[str, Tensor]) -> Tensor:
        slots, pools = fed["slots"], [fed[name] for name in _PARTS[self.part][0]]
        state = [pool.index_select(0, slots) for pool in pools]
        is_cut = self.form == "cpu"
        patches = fed["patches"] if is_cut else self.resampler(fed["regions"], fed["samplings"])
        if self.part == "locate":
            return self.step.locate(state[0], patches)
        rows = getattr(self.step, self.part)(*state, patches, fed["rates"])
        # Each is one bare node, which can write in place. `ScatterND` copies whole rows, which is
        # quickest on a CPU, but CUDA gives each row to a single thread.
        if self.form == "cpu":
            return _node("ScatterND", (pools[0], slots[:, None], rows), pools[0])
        each_slot = slots.reshape(-1, *[1] * (rows.ndim - 1)).expand(-1, *rows.shape[1:])
        return _node("ScatterElements", (pools[0], each_slot, rows), pools[0])


class _QuantisedNetwork(Network):
    """The network with the convolutions of `quantised`. It can be traced, but not run."""

    def __init__(self, step: Step) -> None:
        super().__init__(step.architecture)
        floats = {name: tensor.numpy() for name, tensor in step.state_dict().items()}
        self.convolutions.requires_grad_(False)
        for name, values in quantised(step.architecture, floats).items():
            path, _, leaf = name.rpartition(".")
            if path.startswith("network"):
                owner = self.get_submodule(path.partition(".")[2])
                setattr(owner, leaf, nn.Parameter(torch.tensor(values), requires_grad=False))

    def convolved(self, maps: Tensor) -> Tensor:
        first, *others = self.convolutions
        one, signed_zero = torch.tensor(1.0), torch.tensor(0, dtype=torch.int8)
        zero, middle = (torch.tensor(level, dtype=torch.uint8) for level in (0, FEATURE_ZERO))
        floats = first(maps)  # after this layer they only give the shapes
        levels = _node("QuantizeLinear", (floats, one, zero), floats.byte())  # and so the ReLU
        layer: Any
        for layer in others:
            stride, dilation = layer.stride, layer.dilation
            floats = torch.conv2d(floats, layer.weight.float(), None, stride, 0, dilation)
            result = one, middle if layer is others[-1] else zero
            fed = levels, one, zero, layer.weight, layer.scale, signed_zero, *result, layer.bias
            levels = _node("QLinearConv", fed, floats.byte(), strides=stride, dilations=dilation)
        middles = torch.full(floats.shape[1:2], FEATURE_ZERO, dtype=torch.uint8)
        return _node("DequantizeLinear", (levels, self.per_level, middles), floats, axis=1)


def _node(operator: str, inputs: tuple[Any, ...], like: Tensor, **attributes: Any) -> Tensor:
    return torch.onnx.ops.symbolic(
        operator, inputs, attributes, dtype=like.dtype, shape=like.shape, version=18
    )


def export(architecture: Architecture, form: str) -> dict[str, onnx.ModelProto]:
    """Return the graph of each part of the step, by the name of its file."""
    step, layout = Step(architecture), Layout(architecture, 6, form)
    if form == "cpu" and is_quantisable(architecture):
        step.network = _QuantisedNetwork(step)
    pool, batch = torch.export.Dim("pool"), torch.export.Dim("batch")
    graphs = {}
    for part, (pools, output) in _PARTS.items():
        examples = {name: np.zeros(layout.pool_shapes[name], np.float32) for name in pools}
        examples |= Inputs(layout, 3).arrays
        if part == "locate":
            del examples["rates"]
        program = torch.onnx.export(
            _Part(step, form, part).eval(),
            (),
            kwargs={"fed": {name: torch.tensor(array) for name, array in examples.items()}},
            input_names=list(examples),
            output_names=[output],
            dynamic_shapes={
                "fed": {name: {0: pool if name in pools else batch} for name in examples}
            },
            opset_version=18,
            optimize=False,  # it would fold the weights in; the runtime optimises at load
            verbose=False,
        )
        assert program is not None
        _merge_reshapes(program.model)
        if form == "gpu":
            _expand_factors(program.model)
        name = f"{architecture.name}-{form}-{part}.onnx"
        graphs[name] = _without_weights(program.model_proto, step.state_dict())
    return graphs


def _merge_reshapes(model: ir.Model) -> None:
    """Make each run of reshapes one node, or none. Each costs a launch, though it moves no data.

    The batch's size becomes -1, since CUDA would leave reading it to the CPU.
    """
    ShapeInferencePass()(model)
    for node in list(model.graph):
        source, result = next(iter(node.inputs), None), node.outputs[0]
        if source is None or result.shape is None:
            continue
        is_whole_slice = node.op_type == "Slice" and source.shape == result.shape
        if node.op_type not in _RESHAPES and not is_whole_slice:
            continue
        if (before := source.producer()) and before.op_type == "Reshape":
            source = before.inputs[0] or source
        if source.shape == result.shape:
            result.replace_all_uses_with(source)
            continue
        sizes = [size if isinstance(size, int) else -1 for size in result.shape]
        shape = ir.node("Constant", [], {"value": ir.tensor(sizes, ir.DataType.INT64)})
        model.graph.insert_before(node, shape)
        node.op_type = "Reshape"
        node.attributes.clear()
        node.resize_inputs(2)
        node.replace_input_with(0, source)
        node.replace_input_with(1, shape.outputs[0])
    CommonSubexpressionEliminationPass()(model)
    RemoveUnusedNodesPass()(model)


def _expand_factors(model: ir.Model) -> None:
    """Give both factors of each batched product the same leading axes. Constants expand at load.

    To broadcast them itself, CUDA would upload three tables of addresses in every launch. Worse,
    it takes two factors with the same number of matrices to need no broadcasting.
    """
    for node in [node for node in model.graph if node.op_type == "MatMul"]:
        left, right = node.inputs
        assert left and right and left.shape and right.shape  # noqa: PT018
        if len(right.shape) == 2 or left.shape[:-2] == right.shape[:-2]:
            continue
        for index, (factor, other) in enumerate(((left, right), (right, left))):
            leading = ir.node("Shape", [other], {"end": -2})
            own = ir.node("Constant", [], {"value_ints": [1, 1]})
            shape = ir.node("Concat", [*leading.outputs, *own.outputs], {"axis": 0})
            expanded = ir.node("Expand", [factor, *shape.outputs])
            model.graph.insert_before(node, [leading, own, shape, expanded])
            node.replace_input_with(index, expanded.outputs[0])


def _without_weights(model: onnx.ModelProto, weights: dict[str, Tensor]) -> onnx.ModelProto:
    """Swap weights for references, and drop the notes, which hold paths of source files."""
    graph = model.graph
    names = {f"step.{name}": name for name in weights}
    constants = [tensor for tensor in graph.initializer if tensor.name not in names]
    del graph.initializer[:], graph.value_info[:], graph.metadata_props[:], model.metadata_props[:]
    graph.initializer.extend(constants)
    used = {name for node in graph.node for name in node.input}
    for name in (names[traced] for traced in names if traced in used):
        data_type = onnx.helper.np_dtype_to_tensor_dtype(weights[name].numpy().dtype)
        reference = graph.initializer.add(name=name, data_type=data_type)
        reference.dims.extend(weights[name].shape)
        reference.data_location = onnx.TensorProto.EXTERNAL
        reference.external_data.add(key="location", value="weights")
    for node in graph.node:
        node.input[:] = [names.get(name, name) for name in node.input]
    for item in (*graph.node, *graph.input, *graph.output, *graph.initializer):
        item.ClearField("metadata_props")
    return model


def main() -> None:
    for architecture in ARCHITECTURES.values():
        for form in ("cpu", "gpu"):
            for name, graph in export(architecture, form).items():
                (SHIPPED / name).write_bytes(graph.SerializeToString())


if __name__ == "__main__":
    main()
