"""What only running a model shows."""

from glucli.rules.rule import reader_rule


@reader_rule("ffn-miswired", severity="warning")
def ffn_miswired() -> None:
    """A unit's matrices don't compute the FFN that their shapes suggest.

    ## Why it matters
    Such a model has the right parameter count, trains without an error, and is quietly worse.
    glu sees this only where it runs the module, with `--build` or `glucli.audit(module)`. It
    reports an activation on the product of gate and up, on both of them, or after the down
    projection; two matrices with no activation between them; and a matrix, or half of a fused
    one, that is never used. A gated unit with no activation is Bilinear, and is not reported.

    ## How to fix it
    Write `down(act(up(x)))`, or with a gate `down(act(gate(x)) * up(x))`. If the wiring is what
    you meant, end the line that makes the matrix with `# glu: ignore[ffn-miswired]`.
    """
