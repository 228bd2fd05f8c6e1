import pytest
import torch

from lsr_lightning.networks.mlp import build_mlp
from lsr_lightning.networks.precision import select_compute_dtype, use_onednn_matmul


def mock_cpu_capabilities(monkeypatch, *names):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: dict.fromkeys(names, True))


def get_matmul_precision():
    return torch.backends.mkldnn.matmul.fp32_precision


@pytest.mark.parametrize(
    ("precision", "capability", "expected"),
    [
        ("auto", "avx2", torch.float32),
        ("auto", "avx512_bf16", torch.bfloat16),
        ("bf16", "avx2", torch.bfloat16),
        ("fp32", "avx512_bf16", torch.float32),
    ],
)
def test_compute_dtype_depends_on_cpu_only_for_auto(monkeypatch, precision, capability, expected):
    mock_cpu_capabilities(monkeypatch, capability)
    assert select_compute_dtype(precision, "cpu") == expected


@pytest.mark.parametrize(("precision", "expected"), [("auto", torch.float32), ("bf16", torch.bfloat16)])
def test_auto_keeps_small_products_in_fp32(monkeypatch, precision, expected):
    mock_cpu_capabilities(monkeypatch, "amx_bf16")
    assert select_compute_dtype(precision, "cpu", batch_size=128, width=256) == expected


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_onednn_context_keeps_fp32_products_exact(dtype):
    """Multiplying by the identity is exact in any summation order, and bf16 would keep 8 of the 24 bits."""
    x = torch.rand(2, 256, 256)
    identity = torch.eye(256)
    with use_onednn_matmul(dtype):
        assert torch.equal(torch.bmm(x, identity.expand_as(x)), x)
        assert torch.equal(torch.nn.functional.linear(x[0], identity, torch.zeros(256)), x[0])


def test_onednn_context_leaves_precision_unchanged_on_amx(monkeypatch):
    """AMX would round to bf16, which the test of exact products detects only on such a CPU."""
    mock_cpu_capabilities(monkeypatch, "avx512_bf16", "amx_bf16")
    initial_precision = get_matmul_precision()
    with use_onednn_matmul(torch.float32):
        assert get_matmul_precision() == initial_precision


def test_onednn_context_restores_precision_after_exit_and_error(monkeypatch):
    mock_cpu_capabilities(monkeypatch, "avx512_bf16")
    initial_precision = get_matmul_precision()
    with use_onednn_matmul(torch.float32):
        assert get_matmul_precision() != initial_precision
    assert get_matmul_precision() == initial_precision
    with pytest.raises(KeyboardInterrupt), use_onednn_matmul(torch.float32):
        raise KeyboardInterrupt
    assert get_matmul_precision() == initial_precision


@torch.no_grad()
def test_bf16_mlp_rounds_hidden_layers_only():
    mlp = build_mlp(1, [1], 1, dtype=torch.bfloat16)
    mlp[0].load_state_dict({"weight": torch.ones(1, 1), "bias": torch.zeros(1)})
    mlp[-1].load_state_dict({"weight": torch.ones(1, 1), "bias": torch.tensor([1000.25])})
    # The spacing of bf16 values is 1/128 at 1, and 4 at 1000.
    assert mlp(torch.tensor([[1.001]])).item() == 1001.25
