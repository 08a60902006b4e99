"""Rules about quantizing a width. Each needs a scheme, given or declared."""

from collections.abc import Iterator

from glucli.ffn.schemes import SCHEMES, Effect, MatrixSite
from glucli.ffn.sizing import round_up
from glucli.ffn.targets import Targets
from glucli.reading.problems import Problem, Severity
from glucli.rules.deployability import Adviser, Miss, misses
from glucli.rules.rule import rule
from glucli.rules.subject import Subject
from glucli.rules.widths import is_quantized_as
from glucli.wording import byte_size, change, listed


@rule("quant-indivisible", severity="error", needs="--quant", reads=("d_model", "d_ff"))
def quant_indivisible(subject: Subject) -> Iterator[Problem]:
    """A matrix, or one rank's share of it, ends inside a quantization group.

    ## Why it matters
    The down projection is cut along d_ff twice: into a shard for each rank, and into groups
    that share a scale. A group can't span two ranks, so the server refuses the model, after
    it has been trained and quantized. Qwen2-72B's 29568 had to be padded to 29696 for this.
    A group size that the server has no kernel for is refused whatever the width, and so is
    GPTQ in vLLM unless it has 4 or 8 bits, is symmetric, and uses `desc_act` only with one group.

    ## How to fix it
    Before training, make d_ff a multiple of ranks × group size. After it, use other ranks or a
    smaller group, or pad the weights with zero channels and quantize again.
    """
    adviser = Adviser(subject)
    for miss in _misses(subject, "refused", "doubtful"):
        severity: Severity | None = "warning" if miss.need.effect == "doubtful" else None
        # Another runtime may load such a file, and nobody has said which will be used.
        if subject.asked == Targets() and (severity or miss.side == "groups"):
            severity = "note"
        yield adviser.problem(miss, miss.need.consequence, severity)
    yield from _gptq_settings(subject)


def _gptq_settings(subject: Subject) -> Iterator[Problem]:
    constraints, reading = subject.constraints, subject.reading
    served = any(target.quant == "gptq" for target in constraints.targets)
    if reading and served and constraints.engine == "vllm":
        for key, fault in reading.quantizer.gptq_faults():
            yield Problem(
                f"this GPTQ {fault}: vLLM refuses to load it",
                "quantize again with 4 or 8 bits, sym on and desc_act off; or use another engine",
                ("quantization_config", key),
                severity="note" if subject.asked == Targets() else None,
            )


@rule("quant-fallback", severity="warning", needs="--quant", reads=("d_model", "d_ff"))
def quant_fallback(subject: Subject) -> Iterator[Problem]:
    """Quantization will work, but not as asked.

    ## Why it matters
    Where a group does not divide a matrix's input width, llama.cpp picks a larger type, mlx-lm
    leaves the matrix unquantized, and bitsandbytes and vLLM's expert layers use a slower kernel.
    The model is larger or slower than its label says. d_model decides for gate and up, and d_ff
    for down, so each gets its own finding and its own cost. For a model that is already
    quantized this is a note.

    ## How to fix it
    Make both d_model and d_ff multiples of the group.
    """
    adviser = Adviser(subject)
    depths = {id(stack): stack for stack, _ in subject.blocks()}
    depth_of = {key: max(stack.layers, default=0) + 1 for key, stack in depths.items()}
    for miss in _misses(subject, "fallback"):
        done = is_quantized_as(subject, miss.width.fit.target)
        yield adviser.problem(miss, _fallback(miss, depth_of), "note" if done else None)


def _fallback(miss: Miss, depth_of: dict[int, int]) -> str:
    """Say what the matrices that this side feeds are stored as, and what that adds."""
    scheme, is_down = SCHEMES[miss.width.fit.target.quant or ""], miss.side == "d_ff"
    types: dict[str, None] = {}
    added = 0.0
    blocks = {id(block): (block, width) for width in miss.widths for block in width.blocks}
    for block, width in blocks.values():
        row = width.d_ff if is_down else width.fit.d_model
        weights = width.d_ff * width.fit.d_model * (1 if is_down else 1 + width.gated)
        for layer in block.layers or ():
            site = MatrixSite(row, is_down, layer, depth_of[id(width.stack)])
            if stored := scheme.substitute(site):
                types[stored.name] = None
                bits = stored.bits - scheme.meant_bits(site)
                added += (block.per_layer or 0) * weights * bits / 8
    if not types:
        return miss.need.consequence
    matrices = "down" if is_down else "gate and up" if miss.width.gated else "up"
    cost = f" (+{byte_size(added)})" if added else ""
    return f"{scheme.runtime} stores {matrices} as {listed(types)}{cost}"


@rule("quant-padded", severity="note", needs="--quant", reads=("d_model", "d_ff"))
def quant_padded(subject: Subject) -> Iterator[Problem]:
    """The runtime pads the matrices, which takes more memory than the file does.

    ## Why it matters
    vLLM pads MXFP4 experts to its kernel's tiles. The figure is for Marlin, which pads d_model
    to 256 and each rank's share of d_ff to 128; other kernels pad by other amounts.

    ## How to fix it
    Nothing is wrong, but budget for the memory. Fewer ranks, or expert parallelism, pad less.
    """
    padded = ((w, miss.need) for miss in _misses(subject, "padded") for w in miss.widths)
    for width, need in padded:
        d_model, d_ff = width.fit.d_model, width.d_ff
        if not d_model or width.fit.blocker(d_ff):
            continue
        rows, columns = round_up(d_ff, width.fit.step(need)), round_up(d_model, need.d_model)
        growth = rows * columns / (d_model * d_ff) - 1
        weights = sum((block.count or 0) * (block.unit.weights or 0) for block in width.blocks)
        added = growth * weights * SCHEMES[width.fit.target.quant or ""].bits / 8
        yield Problem(
            f"{width.name}: {need.consequence} from {d_model} × {d_ff} to {columns} × {rows}",
            f"budget {change(growth)} memory for these experts"
            + (f" ({byte_size(added)})" if added else ""),
            width.key,
        )


def _misses(subject: Subject, *effects: Effect) -> list[Miss]:
    return [miss for miss in misses(subject) if miss.need.effect in effects and not miss.is_split]
