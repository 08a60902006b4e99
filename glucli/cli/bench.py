from typing import Annotated

from typer import Option

from glucli.cli.jobs import run_job
from glucli.cli.options import DeviceName, OutputFormat


def command(
    d: Annotated[int, Option("--d", help="The model width.")],
    widths: Annotated[
        str,
        Option(
            metavar="N,…", help="Such as 11008,14336. By default, parity rounded in several ways."
        ),
    ] = "",
    variant: Annotated[str, Option(help="swiglu, geglu, gelu, relu and others.")] = "swiglu",
    workloads: Annotated[
        str, Option(metavar="NAME,…", help="Which to time.")
    ] = "decode,prefill,training",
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
    run_job("bench", locals())
