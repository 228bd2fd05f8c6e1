"""Selects the fastest arithmetic of the hardware for each `learner.precision`."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch

_MIN_BF16_PRODUCT_SIZE = 256**3  # multiply-adds in one layer; below this, the casts cost more than bf16 saves


def select_compute_dtype(precision: str, accelerator: str, batch_size: int = 256, width: int = 256) -> torch.dtype:
    """Returns the dtype of hidden layers. `auto` selects bf16 only if it is native, and the products are large."""
    if precision != "auto":
        return torch.bfloat16 if precision == "bf16" else torch.float32
    if batch_size * width**2 < _MIN_BF16_PRODUCT_SIZE:
        return torch.float32
    if accelerator != "cpu" and torch.cuda.is_available():
        has_native_bf16 = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        has_native_bf16 = _has_cpu_capability("avx512_bf16") or _has_cpu_capability("amx_bf16")
    return torch.bfloat16 if has_native_bf16 else torch.float32


@contextmanager
def use_onednn_matmul(dtype: torch.dtype) -> Iterator[None]:
    """Routes fp32 matrix products to oneDNN on AMD's AVX-512 CPUs, where MKL uses half of the vector width.

    Torch selects oneDNN only if bf16 rounding is allowed, and oneDNN applies that rounding only with AMX.
    The flag is process-wide, so no other thread may be multiplying on entry or exit.
    """
    matmul = torch.backends.mkldnn.matmul  # type: ignore[attr-defined]
    previous_precision = matmul.fp32_precision
    if dtype == torch.float32 and _has_cpu_capability("avx512_bf16") and not _has_cpu_capability("amx_bf16"):
        matmul.fp32_precision = "bf16"
    try:
        yield
    finally:
        matmul.fp32_precision = previous_precision


def _has_cpu_capability(name: str) -> bool:
    return bool(torch.cpu.get_capabilities().get(name))
