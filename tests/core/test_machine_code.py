import numpy as np
import pytest

from softwood import machine_code
from softwood.jit import FLOAT, Code


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path / "kernels"))
    return tmp_path / "kernels"


def written(factor):
    code = Code(1)
    memory = code.array(code.arguments[0], FLOAT)
    memory[0] = memory[0] * float(factor)
    return code.written()


def times(factor):
    """What code that is compiled or found for this factor makes of 2."""
    numbers = np.array([2], np.float32)
    machine_code.machine_code(written, str(factor))(id(numbers))
    return numbers[0]


def test_kept_code_runs_without_the_compiler(folder, monkeypatch):
    assert (times(1.5), times(4)) == (3, 8)
    monkeypatch.delattr(machine_code, "_compiled")
    assert (times(1.5), times(4)) == (3, 8)


def test_damaged_code_is_compiled_again(folder):
    times(1.5)
    [file] = folder.iterdir()
    whole = file.read_bytes()
    for content in (b"", whole[:-1], b"\xcc" + whole[1:]):
        file.unlink()
        file.write_bytes(content)
        assert times(1.5) == 3 and file.read_bytes() == whole


def test_another_processor_gets_code_of_its_own(folder, tmp_path, monkeypatch):
    monkeypatch.setattr(machine_code, "_PROCESSOR", tmp_path / "cpuinfo")
    assert times(1.5) == 3 and not folder.exists()
    for flags in ("sse2", "sse2 avx"):
        (tmp_path / "cpuinfo").write_text(f"processor : 0\nflags : {flags}\n")
        times(1.5)
    assert len(list(folder.iterdir())) == 2


def test_a_folder_that_cannot_be_written_does_no_harm(folder):
    folder.touch()
    assert times(1.5) == 3
