"""Runs the exported step in ONNX Runtime. The GPU's form takes the same path on either device."""

import os
import sys
from contextlib import redirect_stdout
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sonolock.core.errors import DeviceError
from sonolock.landmark.inputs import Inputs, Layout
from sonolock.landmark.peaks import output_width
from sonolock.landmark.quantisation import is_quantisable, quantised
from sonolock.landmark.runtime import Launcher
from sonolock.landmark.weights import SHIPPED, Weights

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # read once, at import
import onnxruntime as ort

_PROVIDERS = {"cpu": "CPUExecutionProvider", "cuda": "CUDAExecutionProvider"}
_CUDA_SETTINGS = {
    "enable_cuda_graph": "1",
    "use_tf32": "0",  # it would move tracks away from the CPU's
}
# Each part of the step, and how the names of the weights that it uses begin.
_PARTS = {"locate": ("network", "gate"), "remember": ("network",), "learn": ("network", "filter")}


def has_cuda() -> bool:
    return _PROVIDERS["cuda"] in ort.get_available_providers()


def launchers(weights: Weights, device: str, layout: Layout) -> list[Launcher]:
    if device == "cuda":
        if not has_cuda():
            raise DeviceError(
                "this ONNX Runtime has no CUDA: replace onnxruntime with onnxruntime-gpu, "
                "or choose the torch runtime or the CPU"
            )
        # The system's loader does not look in the wheels that hold CUDA and cuDNN. What is
        # missing gets printed, and must not land among a command's results.
        with redirect_stdout(sys.stderr):
            ort.preload_dlls()
    graphs = _Graphs(weights, device, layout)
    if layout.form == "cpu":
        sessions = graphs.open({})
        return [graphs.launcher(sessions, size) for size in layout.sizes]
    # A session keeps one cuDNN plan for each convolution, and one captured graph with the memory
    # that it reads. So on a GPU each size has its own.
    return [
        graphs.launcher(graphs.open({"batch": size, "pool": layout.capacity + 1}), size)
        for size in layout.sizes
    ]


class _Graphs:
    """The weights and the landmarks' state, which all sessions share."""

    def __init__(self, weights: Weights, device: str, layout: Layout) -> None:
        self._device, self._layout, tensors = device, layout, weights.tensors
        in_bytes = layout.form == "cpu" and is_quantisable(layout.architecture)
        values = quantised(layout.architecture, tensors) if in_bytes else tensors
        self._weights = {name: _value(array, "cpu") for name, array in values.items()}
        self._pools = {
            name: _value(np.zeros(shape, np.float32), device)
            for name, shape in layout.pool_shapes.items()
        }

    def open(self, dimensions: dict[str, int]) -> dict[str, Any]:
        return {part: self._session(part, dimensions) for part in _PARTS}

    def launcher(self, sessions: dict[str, Any], size: int) -> Launcher:
        inputs = Inputs(self._layout, size)
        host_rows = np.zeros((size, output_width(self._layout.architecture)), np.float32)
        if self._layout.form == "cpu":  # the graphs read and write the host's arrays in place
            block, rows = _value(inputs.block, "cpu"), _value(host_rows, "cpu")
        else:
            block, rows = _value(inputs.block.copy(), self._device), _value(host_rows, self._device)

        def launch(session: Any, binding: Any) -> None:
            if self._layout.form == "gpu":
                block.update_inplace(inputs.block)
            session.run_with_iobinding(binding)

        locate, remember, learn = (
            partial(launch, session, self._binding(session, inputs, block, rows))
            for session in sessions.values()
        )

        def located() -> NDArray[np.float32]:
            locate()
            return host_rows if self._layout.form == "cpu" else rows.numpy()

        return Launcher(inputs, located, remember, learn)

    def _session(self, part: str, dimensions: dict[str, int]) -> Any:
        options, device = ort.SessionOptions(), self._device
        options.intra_op_num_threads = 1  # patches are too small to share between threads
        options.log_severity_level = 3
        names = [name for name in self._weights if name.startswith(_PARTS[part])]
        options.add_external_initializers(names, [self._weights[name] for name in names])
        for name, size in dimensions.items():
            options.add_free_dimension_override_by_name(name, size)
        if device == "cuda":
            options.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
        path = SHIPPED / f"{self._layout.architecture.name}-{self._layout.form}-{part}.onnx"
        provider, settings = _PROVIDERS[device], _CUDA_SETTINGS if device == "cuda" else {}
        try:
            session = ort.InferenceSession(
                path, options, [provider], [settings], enable_fallback=False
            )
        except Exception as error:  # its errors share no narrower base
            raise DeviceError(f"ONNX Runtime cannot run on {device}: {error}") from error
        if session.get_providers()[0] != provider:
            raise DeviceError(f"ONNX Runtime cannot use {device}: check CUDA and cuDNN")
        return session

    def _binding(self, session: Any, inputs: Inputs, block: Any, rows: Any) -> Any:
        """Fix the address of every input and output, as a captured graph requires."""
        binding = session.io_binding()
        for name in (argument.name for argument in session.get_inputs()):
            if name in self._pools:
                binding.bind_ortvalue_input(name, self._pools[name])
            else:
                array, address = inputs.arrays[name], block.data_ptr() + inputs.spans[name].start
                binding.bind_input(name, self._device, 0, array.dtype.type, array.shape, address)
        # A pool that is both input and output is updated in place.
        outputs = {"peaks": rows} | {f"new_{name}": pool for name, pool in self._pools.items()}
        for name in (argument.name for argument in session.get_outputs()):
            binding.bind_ortvalue_output(name, outputs[name])
        return binding


def _value(array: NDArray[Any], device: str) -> Any:
    try:
        return ort.OrtValue.ortvalue_from_numpy(array, device)
    except RuntimeError as error:
        raise DeviceError(f"ONNX Runtime cannot allocate on {device}: {error}") from error
