"""The shipped graphs of the GPU's form, against what ONNX Runtime's CUDA provider can do."""

import numpy as np
import onnx
import pytest
from onnx import TensorProto, defs, numpy_helper

from sonolock.landmark.onnx_runtime import ort
from sonolock.landmark.presets import ARCHITECTURES
from sonolock.landmark.weights import SHIPPED
from tests.landmark import cuda_kernels

KERNELS = cuda_kernels.read()


def as_loaded(file_name, folder):
    """Return the nodes that are left to run at a fixed size, and the type of each value."""
    model, rng = onnx.load(SHIPPED / file_name, load_external_data=False), np.random.default_rng(0)
    for tensor in model.graph.initializer:
        if tensor.data_location == TensorProto.EXTERNAL:
            values = rng.random(tensor.dims).astype(
                onnx.helper.tensor_dtype_to_np_dtype(tensor.data_type)
            )
            tensor.CopyFrom(numpy_helper.from_array(values, tensor.name))
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_BASIC  # any device's
    options.optimized_model_filepath = str(folder / file_name)
    for name, size in (("batch", 8), ("pool", 9)):
        options.add_free_dimension_override_by_name(name, size)
    ort.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])
    graph = onnx.shape_inference.infer_shapes(onnx.load(folder / file_name), strict_mode=True).graph
    types = {tensor.name: (tensor.data_type, list(tensor.dims)) for tensor in graph.initializer}
    for value in (*graph.input, *graph.value_info, *graph.output):
        tensor = value.type.tensor_type
        types[value.name] = tensor.elem_type, [size.dim_value for size in tensor.shape.dim]
    return graph.node, types


def has_cuda_kernel(node, types):
    schema, bound = defs.get_schema(node.op_type, cuda_kernels.OPSET, node.domain), {}
    for formals, names in ((schema.inputs, node.input), (schema.outputs, node.output)):
        for formal, name in zip(formals, names, strict=False):
            if name:
                bound[formal.type_str] = TensorProto.DataType.Name(types[name][0]).lower()
    return any(
        all(bound[name] in allowed for name, allowed in kernel.items() if name in bound)
        for kernel in KERNELS.get(node.op_type, ())
    )


@pytest.mark.parametrize("architecture", ARCHITECTURES)
@pytest.mark.parametrize("part", ["locate", "remember", "learn"])
def test_cuda_can_run_and_capture_every_node(architecture, part, tmp_path):
    nodes, types = as_loaded(f"{architecture}-gpu-{part}.onnx", tmp_path)
    assert [node.op_type for node in nodes if not has_cuda_kernel(node, types)] == []
    # The first three need the host, and CUDA's `ScatterND` copies a row on one thread.
    assert not {node.op_type for node in nodes} & {"Shape", "If", "Loop", "ScatterND"}
    assert all(all(shape) and len(shape) <= 8 for _, shape in types.values())  # fixed, and few
    for node in (node for node in nodes if node.op_type == "MatMul"):
        left, right = (types[name][1][:-2] for name in node.input)
        assert right in ([], left), "CUDA broadcasts factors slowly, and sometimes wrongly"


def test_the_table_knows_what_cuda_lacks(tmp_path):
    nodes, types = as_loaded("fast-2-cpu-remember.onnx", tmp_path)
    assert "QLinearConv" in {node.op_type for node in nodes if not has_cuda_kernel(node, types)}
    root = onnx.helper.make_node("Sqrt", ["x"], [])
    assert has_cuda_kernel(root, {"x": (TensorProto.FLOAT, [1])})
    assert not has_cuda_kernel(root, {"x": (TensorProto.INT64, [1])})
