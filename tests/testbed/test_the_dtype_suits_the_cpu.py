import pytest

from testbed import machine


@pytest.mark.parametrize(
    ("flags", "dtype"),
    [
        ("avx2 fma", "float32"),
        ("avx2 avx512f avx512_vnni", "float32"),
        ("avx512f avx512_bf16", "bfloat16"),
        ("avx512f amx_bf16 amx_tile", "bfloat16"),
        (None, "float32"),
    ],
)
def test_bfloat16_only_where_it_is_native(tmp_path, monkeypatch, flags, dtype):
    monkeypatch.setattr(machine, "_CPU_INFO", tmp_path / "cpuinfo")
    if flags:
        (tmp_path / "cpuinfo").write_text(f"processor\t: 0\nflags\t\t: {flags}\n")
    assert machine.quickest_dtype() == dtype
