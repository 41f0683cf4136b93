"""Traces the step into the shipped ONNX graphs: `python -m sonolock.training.export`.

The graphs hold no weights. They name them as external data, which the runtime supplies.
"""

import onnx
import onnx_ir as ir
import torch
from onnx_ir.passes.common import RemoveUnusedNodesPass, ShapeInferencePass
from torch import Tensor, nn

from sonolock.landmark.presets import ARCHITECTURES, Architecture
from sonolock.landmark.step import Step
from sonolock.landmark.weights import SHIPPED

_RESHAPES = ("Reshape", "Squeeze", "Unsqueeze")


class _Locate(nn.Module):
    def __init__(self, step: Step) -> None:
        super().__init__()
        self.step = step

    def forward(self, filters: Tensor, slots: Tensor, patches: Tensor) -> Tensor:
        return self.step.locate(filters.index_select(0, slots), patches)


class _Learn(nn.Module):
    def __init__(self, step: Step) -> None:
        super().__init__()
        self.step = step

    def forward(
        self, filters: Tensor, templates: Tensor, slots: Tensor, patches: Tensor, rates: Tensor
    ) -> tuple[Tensor, Tensor]:
        rows = self.step.learn(
            filters.index_select(0, slots), templates.index_select(0, slots), patches, rates
        )
        return _scatter(filters, slots, rows[0]), _scatter(templates, slots, rows[1])


def _scatter(pool: Tensor, slots: Tensor, rows: Tensor) -> Tensor:
    """One bare node, which can write in place. `index_put` would copy the whole pool."""
    inputs = (pool, slots[:, None], rows)
    return torch.onnx.ops.symbolic(
        "ScatterND", inputs, dtype=pool.dtype, shape=pool.shape, version=18
    )


def export(architecture: Architecture) -> dict[str, onnx.ModelProto]:
    """Return the graphs of both halves of the step."""
    step = Step(architecture).eval()
    pool, batch = torch.export.Dim("pool"), torch.export.Dim("batch")
    examples = {
        "filters": (torch.zeros(7, *architecture.filter_shape), pool),
        "templates": (torch.zeros(7, *architecture.template_shape), pool),
        "slots": (torch.arange(3), batch),
        "patches": (torch.zeros(3, architecture.patch_px, architecture.patch_px), batch),
        "rates": (torch.zeros(3, 4), batch),
    }
    halves = {
        "locate": (_Locate(step), ["filters", "slots", "patches"], ["readings"]),
        "learn": (_Learn(step), list(examples), ["new_filters", "new_templates"]),
    }
    graphs = {}
    for half, (module, inputs, outputs) in halves.items():
        program = torch.onnx.export(
            module.eval(),
            tuple(examples[name][0] for name in inputs),
            input_names=inputs,
            output_names=outputs,
            dynamic_shapes=[{0: examples[name][1]} for name in inputs],
            opset_version=18,
            optimize=False,  # it would fold the weights in; the runtime optimises at load
            verbose=False,
        )
        assert program is not None
        _merge_reshapes(program.model)
        graphs[half] = _without_weights(program.model_proto, step.state_dict())
    return graphs


def _merge_reshapes(model: ir.Model) -> None:
    """Make each run of reshapes one node, or none. Each costs a launch, though it moves no data.

    The batch's size becomes -1, since CUDA would leave reading it to the CPU.
    """
    ShapeInferencePass()(model)
    for node in list(model.graph):
        source, result = next(iter(node.inputs), None), node.outputs[0]
        if node.op_type not in _RESHAPES or source is None or result.shape is None:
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
    RemoveUnusedNodesPass()(model)


def _without_weights(model: onnx.ModelProto, weights: dict[str, Tensor]) -> onnx.ModelProto:
    """Swap weights for references, and drop the notes, which hold paths of source files."""
    graph = model.graph
    names = {f"step.{name}": name for name in weights}
    constants = [tensor for tensor in graph.initializer if tensor.name not in names]
    del graph.initializer[:], graph.value_info[:], graph.metadata_props[:], model.metadata_props[:]
    graph.initializer.extend(constants)
    used = {name for node in graph.node for name in node.input}
    for name in (names[traced] for traced in names if traced in used):
        reference = graph.initializer.add(name=name, data_type=onnx.TensorProto.FLOAT)
        reference.dims.extend(weights[name].shape)
        reference.data_location = onnx.TensorProto.EXTERNAL
        reference.external_data.add(key="location", value="weights")
    for node in graph.node:
        node.input[:] = [names.get(name, name) for name in node.input]
    for item in (*graph.node, *graph.input, *graph.output, *graph.initializer):
        item.ClearField("metadata_props")
    return model


def main() -> None:
    for name, architecture in ARCHITECTURES.items():
        for half, graph in export(architecture).items():
            (SHIPPED / f"{name}-{half}.onnx").write_bytes(graph.SerializeToString())


if __name__ == "__main__":
    main()
