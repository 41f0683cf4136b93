"""Runs the exported step in ONNX Runtime. One code path serves the CPU and CUDA."""

import os
import sys
from contextlib import redirect_stdout
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sonolock.core.errors import DeviceError
from sonolock.landmark.peaks import output_width
from sonolock.landmark.runtime import Inputs, launch_sizes, pad
from sonolock.landmark.weights import SHIPPED, Weights

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # read once, at import
import onnxruntime as ort

_PROVIDERS = {"cpu": "CPUExecutionProvider", "cuda": "CUDAExecutionProvider"}


class OnnxRuntime:
    """See `Runtime`."""

    def __init__(self, weights: Weights, device: str, capacity: int) -> None:
        architecture = weights.preset.architecture
        if device == "cuda" and not self.has_cuda():
            raise DeviceError(
                "this ONNX Runtime has no CUDA: replace onnxruntime with onnxruntime-gpu, "
                "or choose the torch runtime or the CPU"
            )
        if device == "cuda":
            # The system's loader does not look in the wheels that hold CUDA and cuDNN. What is
            # missing gets printed, and must not land among a command's results.
            with redirect_stdout(sys.stderr):
                ort.preload_dlls()
        self.device, self._spare_slot, self._sizes = device, capacity, launch_sizes(device)
        rows, side = self._sizes[-1], architecture.patch_px
        self.inputs = Inputs(
            np.zeros(rows, np.int64),
            np.zeros((rows, side, side), np.float32),
            np.zeros((rows, 4), np.float32),
        )
        self._outputs = np.zeros((rows, output_width(architecture)), np.float32)
        self._weights = {name: _value(t, "cpu") for name, t in weights.tensors.items()}
        self._locate = self._open(f"{architecture.name}-locate.onnx", ("network", "gate"))
        self._learn = self._open(f"{architecture.name}-learn.onnx", ("network", "filter"))
        self._pools = {
            "filters": _value(np.zeros((capacity + 1, *architecture.filter_shape), "f4"), device),
            "templates": _value(
                np.zeros((capacity + 1, *architecture.template_shape), "f4"), device
            ),
        }
        self._locates = {size: self._bind(self._locate, size) for size in self._sizes}
        self._learns = {size: self._bind(self._learn, size) for size in self._sizes}

    @staticmethod
    def has_cuda() -> bool:
        return _PROVIDERS["cuda"] in ort.get_available_providers()

    def locate(self, count: int) -> NDArray[np.float32]:
        self._launch(self._locate, self._locates, count)
        return self._outputs[:count]

    def learn(self, count: int) -> None:
        self._launch(self._learn, self._learns, count)

    def _launch(self, session: Any, bindings: dict[int, Any], count: int) -> None:
        binding, fed = bindings[pad(self.inputs, count, self._sizes, self._spare_slot)]
        if self.device != "cpu":  # binding is what uploads; the CPU reads the buffers in place
            for name, rows in fed.items():
                binding.bind_cpu_input(name, rows)
        session.run_with_iobinding(binding)

    def _open(self, file_name: str, parts: tuple[str, ...]) -> Any:
        """Load a graph with the weights of the parts of the step that it uses."""
        weights = [name for name in self._weights if name.startswith(parts)]
        options = ort.SessionOptions()
        options.intra_op_num_threads = 1  # patches are too small to share between threads
        options.log_severity_level = 3
        options.add_external_initializers(weights, [self._weights[name] for name in weights])
        provider, settings = _PROVIDERS[self.device], {}
        try:
            if self.device == "cuda":
                options.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
                settings["use_tf32"] = "0"  # it would move tracks away from the CPU's
            session = ort.InferenceSession(
                SHIPPED / file_name, options, [provider], [settings], enable_fallback=False
            )
        except Exception as error:  # its errors share no narrower base
            raise DeviceError(f"ONNX Runtime cannot run on {self.device}: {error}") from error
        if session.get_providers()[0] != provider:
            raise DeviceError(f"ONNX Runtime cannot use {self.device}: check CUDA and cuDNN")
        return session

    def _bind(self, session: Any, size: int) -> tuple[Any, dict[str, NDArray[Any]]]:
        binding, fed = session.io_binding(), {}
        for name in (argument.name for argument in session.get_inputs()):
            if name in self._pools:
                binding.bind_ortvalue_input(name, self._pools[name])
            else:
                fed[name] = getattr(self.inputs, name)[:size]
                binding.bind_cpu_input(name, fed[name])
        # A pool that is both input and output is updated in place.
        outputs = {f"new_{name}": pool for name, pool in self._pools.items()}
        outputs["readings"] = _value(self._outputs[:size], "cpu")
        for name in (argument.name for argument in session.get_outputs()):
            binding.bind_ortvalue_output(name, outputs[name])
        return binding, fed


def _value(array: NDArray[Any], device: str) -> Any:
    try:
        return ort.OrtValue.ortvalue_from_numpy(array, device)
    except RuntimeError as error:
        raise DeviceError(f"ONNX Runtime cannot allocate on {device}: {error}") from error
