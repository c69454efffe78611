"""Compiling LLVM's text for this processor, and keeping the code so that LLVM need not load again.

LLVM adds a third to a server's memory. Code that refers to nothing outside itself can be mapped
from a file, so only the first process on a machine pays for that.
"""

import hashlib
import mmap
import os
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import Any

import llvmlite
import numpy as np

_PROCESSOR = Path("/proc/cpuinfo")
_DIGEST = hashlib.sha256().digest_size


def cache_folder() -> Path:
    """That of numba's kernels too. It need not exist, or be writable."""
    return Path(os.environ.get("NUMBA_CACHE_DIR") or Path(__file__).with_name("__pycache__"))


def machine_code(assembly: str) -> tuple[int, object]:
    """The address of the one function in this module, and what must be kept alive for it.

    Raises OSError where a process may not run code that it made.
    """
    file = None
    with suppress(OSError, ValueError, StopIteration):
        file = _file_for(assembly)
        return _mapped(file)
    address, engine, code = _compiled(assembly)
    if file and code:
        with suppress(OSError):
            _write(file, code + hashlib.sha256(code).digest())
    return address, engine


def _file_for(assembly: str) -> Path:
    with _PROCESSOR.open() as lines:
        features = next(line for line in lines if line.startswith(("flags", "Features")))
    key = hashlib.sha256(f"{assembly}{features}{llvmlite.__version__}".encode()).hexdigest()
    return cache_folder() / f"{key[:32]}.code"


def _mapped(file: Path) -> tuple[int, object]:
    with file.open("rb") as stream:
        pages = mmap.mmap(stream.fileno(), 0, mmap.MAP_PRIVATE, mmap.PROT_READ | mmap.PROT_EXEC)
    if hashlib.sha256(pages[:-_DIGEST]).digest() != pages[-_DIGEST:]:
        raise ValueError(f"{file} is damaged")
    return np.frombuffer(pages, np.uint8).ctypes.data, pages


def _write(file: Path, content: bytes) -> None:
    file.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=file.parent) as folder:
        (draft := Path(folder, file.name)).write_bytes(content)
        draft.replace(file)


def _compiled(assembly: str) -> tuple[int, Any, bytes | None]:
    """Also the code, unless it would have to be linked to run at another address."""
    from llvmlite import binding

    binding.check_jit_execution()
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    machine = binding.Target.from_default_triple().create_target_machine(
        binding.get_host_cpu_name(), binding.get_host_cpu_features().flatten(), jit=True
    )
    engine = binding.create_mcjit_compiler(binding.parse_assembly(assembly), machine)
    objects: list[bytes] = []
    engine.set_object_cache(lambda _, content: objects.append(content))
    engine.finalize_object()
    made = binding.ObjectFileRef.from_data(objects[0])
    names = [each.name() or b"" for each in made.sections()]
    linked = any(name.startswith(b".rel") and name.endswith(b"text") for name in names)
    texts = [each.data() for each in made.sections() if each.is_text() and each.size()]
    return engine.get_function_address("run"), engine, None if linked else texts[0]
