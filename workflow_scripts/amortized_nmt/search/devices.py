"""Choose a device and a precision from what the machine can do."""

import platform

import torch

from amortized_nmt.errors import UserError
from amortized_nmt.search.kernels import KERNELS

DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16, "int8": torch.int8}


def choose_device(name: str) -> torch.device:
    if name == "cuda" and not torch.cuda.is_available():
        raise UserError("the device is set to cuda, but torch finds no GPU")
    return torch.device("cuda" if name != "cpu" and torch.cuda.is_available() else "cpu")


def has_fast_bf16(device: torch.device) -> bool:
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return torch.cpu._is_avx512_bf16_supported() or torch.cpu._is_amx_tile_supported()


def choose_precision(name: str, device: torch.device) -> str:
    """`auto` is the fastest that the device has in hardware. A processor can always emulate bf16."""
    if name == "auto":
        return fast_precisions(device)[-1]
    available = list(dict.fromkeys([*fast_precisions(device), *["bf16"] * (device.type == "cpu")]))
    if name not in available:
        raise UserError(f"precision {name} is not available on {device.type}: use {' or '.join(available)}")
    return name


def fast_precisions(device: torch.device) -> list[str]:
    """Those that it has in hardware, the fastest last."""
    return [
        "fp32",
        *["bf16"] * has_fast_bf16(device),
        *(["fp16"] if device.type == "cuda" else ["int8"] * bool(KERNELS)),
    ]


def device_name(device: torch.device) -> str:
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    return f"{platform.machine()} processor with {torch.backends.cpu.get_cpu_capability()}"
