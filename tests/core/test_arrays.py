import os
import subprocess
import sys

CALLEE = """
from softwood.arrays import kernel

@kernel()
def value():
    return {}
"""
CALLER = """
from callee import value
from softwood.arrays import kernel

@kernel()
def twice():
    return 2 * value()

print(twice(), len(twice.stats.cache_hits))
"""


def test_a_cached_kernel_is_compiled_again_when_one_that_it_calls_changes(tmp_path):
    (tmp_path / "caller.py").write_text(CALLER)
    environment = {**os.environ, "NUMBA_CACHE_DIR": str(tmp_path / "cache")}

    def result_and_cache_hits(value):
        (tmp_path / "callee.py").write_text(CALLEE.format(value))
        command = [sys.executable, tmp_path / "caller.py"]
        return subprocess.check_output(command, env=environment, text=True).split()

    assert list(map(result_and_cache_hits, [1, 1, 10])) == [["2", "0"], ["2", "1"], ["20", "0"]]
