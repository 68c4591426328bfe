"""Checking that the installed torch can run on the GPUs, before any work is sent to them."""

import warnings

import torch

_CPU_HINT = "To train without the GPU, set resources.device=cpu."
_CUDA_11_8_COMMAND = (
    "pip install torch==2.0.1+cu118 --index-url https://download.pytorch.org/whl/cu118"
)


def get_gpu_error() -> str | None:
    """Return the reason and the fix if torch cannot use a visible GPU, else None."""
    build = f"torch {torch.__version__}"
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # torch's warnings duplicate the returned message.
        if not torch.cuda.is_available():
            if torch.version.cuda is None:
                return f"{build} is built without CUDA. Run `{_CUDA_11_8_COMMAND}`. {_CPU_HINT}"
            return (
                f"{build} cannot initialise CUDA {torch.version.cuda} with this NVIDIA driver. "
                f"Update the driver to one that supports it (see nvidia-smi). {_CPU_HINT}"
            )
        architectures = torch.cuda.get_arch_list()
        for index in range(torch.cuda.device_count()):
            capability = torch.cuda.get_device_capability(index)
            if torch.version.hip or any(_is_compatible(a, capability) for a in architectures):
                continue
            if capability == (9, 0):
                hint = f"Install its CUDA 11.8 build: `{_CUDA_11_8_COMMAND}`."
            else:
                hint = "Build torch with that architecture in TORCH_CUDA_ARCH_LIST."
            return (
                f"{build} has no code for the {torch.cuda.get_device_name(index)} "
                f"(sm_{capability[0]}{capability[1]}), only for {', '.join(architectures)}. "
                f"{hint} {_CPU_HINT}"
            )
    return None


def _is_compatible(architecture: str, capability: tuple[int, int]) -> bool:
    """A binary runs on later GPUs of its major version, and PTX on all later GPUs."""
    prefix, _, number = architecture.rstrip("af").partition("_")
    build_capability = divmod(int(number), 10)
    is_ptx = prefix == "compute"
    return build_capability <= capability and (is_ptx or build_capability[0] == capability[0])
