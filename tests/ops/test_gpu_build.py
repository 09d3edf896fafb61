"""What can be known of the Triton kernels without a GPU."""

import importlib
import os
import subprocess
import sys
from pathlib import Path

import pytest

triton = pytest.importorskip("triton")


def test_the_kernels_match_their_definitions_in_the_interpreter():
    tests = Path(__file__).with_name("test_gpu_kernels.py")
    command = [sys.executable, "-m", "pytest", "-q", "-m", "not gpu", "-p", "no:cacheprovider", str(tests)]
    environment = {**os.environ, "TRITON_INTERPRET": "1"}
    run = subprocess.run(command, env=environment, capture_output=True, encoding="utf-8", check=False)
    assert run.returncode == 0, run.stdout + run.stderr
    assert "passed" in run.stdout and "skipped" not in run.stdout


@pytest.mark.parametrize("architecture", [80, 90])
@pytest.mark.parametrize("direction", ["forward", "backward"])
@pytest.mark.parametrize(
    ("operator", "dtype"),
    [*(("deformable_attention", dtype) for dtype in ("fp32", "fp16", "bf16")), ("relation_bias", "fp32")],
)
def test_the_kernels_compile(operator, dtype, direction, architecture, tmp_path, monkeypatch):
    from triton.backends.compiler import GPUTarget
    from triton.compiler import ASTSource

    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    module = importlib.import_module(f"detr.ops.gpu.{operator}")
    kernel = getattr(module, f"{direction}_kernel")
    kinds = {"Table": "*i32"} | dict.fromkeys(["Values", "Out", "Grad"], f"*{dtype}")
    kinds |= dict.fromkeys(module.TILE, "constexpr")
    signature = {name: kinds.get(name, "i32" if name.islower() else "*fp32") for name in kernel.arg_names}
    source = ASTSource(kernel, signature, constexprs=module.TILE)
    compiled = triton.compile(source, target=GPUTarget("cuda", architecture, 32))
    assert compiled.asm["cubin"]
    assert ".tf32" not in compiled.asm["ptx"]
