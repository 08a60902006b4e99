"""glu bench"""

import re
from typing import Annotated

from typer import Option

from glucli.cli.options import DeviceName, OutputFormat
from glucli.cli.output import print_json, print_screen, progress_bar
from glucli.errors import UsageError


def command(
    d: Annotated[int, Option("--d", help="The model width.")],
    widths: Annotated[
        str, Option(help="Such as 11008,14336. By default, parity rounded in several ways.")
    ] = "",
    variant: Annotated[str, Option(help="swiglu, geglu, gelu, relu and others.")] = "swiglu",
    workloads: Annotated[str, Option(help="Which to time.")] = "decode,prefill,training",
    tokens: Annotated[
        int | None, Option(help="For prefill and training. By default, as many as time allows.")
    ] = None,
    seconds: Annotated[float, Option(help="The time to spend measuring.")] = 17,
    device: DeviceName = "auto",
    dtype: Annotated[
        str | None, Option(help="By default float32 on a CPU, bfloat16 on CUDA, float16 on MPS.")
    ] = None,
    output_format: OutputFormat = "text",
) -> None:
    """Time candidate widths on this machine, and plain against gated.

    Example: glu bench --d 4096 --widths 11008,14336
    """
    from glucli.api.bench import bench

    try:
        numbers = [int(width) for width in _items(widths)]
    except ValueError:
        raise UsageError(f"--widths takes numbers such as 11008,14336, not {widths!r}") from None
    with progress_bar() as progress:
        result = bench(
            d,
            widths=numbers,
            variant=variant,
            workloads=_items(workloads),
            tokens=tokens,
            seconds=seconds,
            device=device,
            dtype=dtype,
            progress=progress,
        )
    if output_format == "json":
        print_json(result)
    else:
        from glucli.report.bench import bench_screen

        print_screen(bench_screen(result))


def _items(text: str) -> list[str]:
    return re.findall(r"[^,\s]+", text)
