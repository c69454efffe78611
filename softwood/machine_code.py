"""Compiling LLVM's text for this processor, and keeping the code so that LLVM need not load again.

LLVM adds a third to a server's memory. Code that refers to nothing outside itself can be mapped
from a file, so only the first process on a machine pays for that.
"""

import ctypes
import hashlib
import inspect
import mmap
import os
import struct
import tempfile
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import llvmlite
import numpy as np

_PROCESSOR = Path("/proc/cpuinfo")
_DIGEST = hashlib.sha256().digest_size
# A file holds the code, its table, these two sizes, and then the digest of all that.
_SIZES = struct.Struct("<QQ")


class Written(NamedTuple):
    """One function, `run`, which takes its table's address before its own arguments."""

    assembly: str
    table: bytes
    arguments: int


Writer = Callable[..., Written]


def cache_folder() -> Path:
    """That of numba's kernels too. It need not exist, or be writable."""
    return Path(os.environ.get("NUMBA_CACHE_DIR") or Path(__file__).with_name("__pycache__"))


def machine_code(write: Writer, *arguments: str) -> Callable[..., None]:
    """The function of integers that `write(*arguments)` gives. It runs without the GIL.

    Raises OSError where a process may not run code that it made.
    """
    file = None
    with suppress(OSError, ValueError, StopIteration):
        file = _file_for(write, arguments)
        return _mapped(file)
    written = write(*arguments)
    address, engine, code = _compiled(written.assembly)
    if file and code:
        content = code + written.table + _SIZES.pack(len(code), written.arguments)
        with suppress(OSError):
            _write(file, content + hashlib.sha256(content).digest())
    return _callable(address, written.arguments, written.table, engine)


def _file_for(write: Writer, arguments: tuple[str, ...]) -> Path:
    """Named after all that the code depends on, since even writing it out takes a while."""
    with _PROCESSOR.open() as lines:
        features = next(line for line in lines if line.startswith(("flags", "Features")))
    key = hashlib.sha256(
        f"{write.__qualname__}{arguments}{features}{llvmlite.__version__}".encode()
    )
    for folder in (Path(inspect.getfile(write)).parent, Path(__file__).parent):
        key.update(b"".join(path.read_bytes() for path in sorted(folder.glob("*.py"))))
    return cache_folder() / f"{key.hexdigest()[:32]}.code"


def _mapped(file: Path) -> Callable[..., None]:
    with file.open("rb") as stream:
        pages = mmap.mmap(stream.fileno(), 0, mmap.MAP_PRIVATE, mmap.PROT_READ | mmap.PROT_EXEC)
    if hashlib.sha256(content := pages[:-_DIGEST]).digest() != pages[-_DIGEST:]:
        raise ValueError(f"{file} is damaged")
    length, arguments = _SIZES.unpack(content[-_SIZES.size :])
    return _callable(np.frombuffer(pages, np.uint8).ctypes.data, arguments, content[length:], pages)


def _callable(address: int, arguments: int, table: bytes, owner: object) -> Callable[..., None]:
    constants = np.frombuffer(table, np.uint8).copy()
    function: Any = ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * (1 + arguments))(address)
    function.needs = owner, constants
    return partial(function, constants.ctypes.data)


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
