"""The kernels of ONNX Runtime's CUDA provider, for tests on machines without it.

To renew the table, run `python -m tests.landmark.cuda_kernels` where onnxruntime-gpu can load its
CUDA and TensorRT libraries.
"""

from pathlib import Path

OPSET = 18
TABLE = Path(__file__).with_suffix(".txt")
_TYPES = ("float", "double", "int64", "uint8")  # all that the step uses


def read():
    """Return each operator's kernels, as the types that each type parameter may have."""
    kernels = {}
    for line in TABLE.read_text().splitlines()[1:]:
        operator, *constraints = line.split()
        pairs = (constraint.split("=") for constraint in constraints)
        kernels.setdefault(operator, []).append({name: types.split(",") for name, types in pairs})
    return kernels


def write():
    from onnxruntime import __version__
    from onnxruntime.capi.onnxruntime_pybind11_state import get_all_opkernel_def

    lines = set()
    for kernel in get_all_opkernel_def():
        first, last = kernel.version_range
        constraints = {
            name: ",".join(one for one in _TYPES if f"tensor({one})" in types)
            for name, types in sorted(kernel.type_constraints.items())
        }
        is_usable = not kernel.domain and first <= OPSET <= last and all(constraints.values())
        if kernel.provider == "CUDAExecutionProvider" and is_usable:
            lines.add(" ".join([kernel.op_name, *map("=".join, constraints.items())]))
    heading = f"# CUDA kernels of onnxruntime-gpu {__version__} at opset {OPSET}"
    TABLE.write_text("\n".join([heading, *sorted(lines), ""]))


if __name__ == "__main__":
    write()
