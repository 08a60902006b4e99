"""Where torch runs: choosing a device, its memory, and waiting for it."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

import psutil  # type: ignore[import-untyped]
import torch

from glucli.errors import UsageError, choose
from glucli.ffn.dtypes import SPELLINGS
from glucli.wording import byte_size, plural

_COMPUTABLE = ("float32", "bfloat16", "float16", "float64")
_DTYPES = {spelling: name for spelling, name in SPELLINGS.items() if name in _COMPUTABLE}


def pick_device(name: str = "auto") -> torch.device:
    """Return the device that `auto`, `cpu`, `cuda`, `cuda:N` or `mps` means on this machine."""
    wanted = name.strip().lower()
    if wanted == "auto":
        found = "mps" if torch.backends.mps.is_available() else "cpu"
        return torch.device("cuda" if torch.cuda.is_available() else found)
    if cuda := re.fullmatch(r"cuda(?::([0-9]{1,9}))?", wanted):
        _require_cuda(wanted, int(cuda[1] or 0))
        return torch.device("cuda", int(cuda[1])) if cuda[1] else torch.device("cuda")
    if wanted == "mps" and not torch.backends.mps.is_available():
        raise UsageError("--device mps: torch sees no Apple GPU here; use --device cpu")
    if wanted not in ("cpu", "mps"):
        raise UsageError(f"unknown device {name!r}; choose from auto, cpu, cuda, cuda:N, mps")
    return torch.device(wanted)


def _require_cuda(name: str, index: int) -> None:
    if not torch.backends.cuda.is_built():  # type: ignore[no-untyped-call]
        cause = f"torch {torch.__version__} was built without CUDA"
    elif not torch.cuda.is_available():
        cause = "torch sees no CUDA GPU here"
    elif index >= torch.cuda.device_count():
        gpus = plural(torch.cuda.device_count(), "CUDA GPU")
        raise UsageError(f"--device {name}: this machine has {gpus}, counted from 0")
    else:
        return
    raise UsageError(f"--device {name}: {cause}; use --device cpu")


def pick_dtype(name: str, device: torch.device) -> torch.dtype:
    """Return the torch dtype that `name` spells, if `device` computes in it."""
    spelt = choose("dtype to compute in", name.lower().removeprefix("torch."), _DTYPES)
    if spelt == "float64" and device.type == "mps":
        raise UsageError("--device mps has no float64; use --dtype float32 or --device cpu")
    dtype: torch.dtype = getattr(torch, spelt)
    return dtype


def dtype_name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def describe(device: torch.device) -> str:
    """Name the hardware, for a report whose figures depend on it."""
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    if device.type == "mps":
        return "Apple GPU"
    vectors = torch.backends.cpu.get_cpu_capability()
    return f"CPU, {plural(torch.get_num_threads(), 'thread')}, {vectors}"


def synchronize(device: torch.device) -> None:
    """Wait for queued work. A GPU call returns before its work is done."""
    if device.type != "cpu":
        torch.accelerator.synchronize(device)


def free_bytes(device: torch.device) -> int:
    if device.type == "cuda":
        cached = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
        return torch.cuda.mem_get_info(device)[0] + cached
    host = int(psutil.virtual_memory().available)
    if device.type == "mps":  # It shares the host's memory, up to a cap.
        return min(host, torch.mps.recommended_max_memory() - torch.mps.driver_allocated_memory())
    return host


@contextmanager
def memory_for(what: str, needed_bytes: int, device: torch.device, advice: str) -> Iterator[None]:
    """Refuse work that won't fit before it starts, and in one line if it runs out anyway."""
    need = f"{what} needs about {byte_size(needed_bytes)}"
    if needed_bytes > (free := free_bytes(device)):
        raise UsageError(f"{need}, but {device} has {byte_size(free)} free; {advice}")
    try:
        yield
    except (MemoryError, RuntimeError) as error:
        # Only CUDA has an exception class for this; the CPU and MPS allocators have only words.
        exhausted = re.search("out of memory|allocate memory|not enough memory", str(error))
        if not (exhausted or isinstance(error, MemoryError)):
            raise
        raise UsageError(f"{need}, and ran out of memory; {advice}") from error
