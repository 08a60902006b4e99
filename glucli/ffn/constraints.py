"""What every combination of some targets asks of a model's sizes, taken together."""

from collections.abc import Iterator
from math import lcm

from msgspec import Struct, structs

from glucli.ffn.deployment import ESSENTIAL_MULTIPLE, WidthRules
from glucli.ffn.engines import DEFAULT_ENGINE, ENGINES, Deployer, engine_of
from glucli.ffn.targets import Target, Targets


class Constraints(Struct, frozen=True):
    """Sizes hold only if they hold under each of `targets`. Shared experts are not `routed`."""

    targets: tuple[Target, ...] = (Target(),)
    engine: str = DEFAULT_ENGINE

    @classmethod
    def of(cls, asked: Targets, *declared: Target, origin: str | None = None) -> "Constraints":
        """Fill in what is asked from what an input of this origin declares."""
        targets = asked.combinations()
        for own in declared:
            targets = [target.over(own) for target in targets]
        return cls(tuple(targets), asked.engine or engine_of(origin))

    @property
    def deployer(self) -> Deployer:
        return ENGINES[self.engine]

    def rules(self, d_model: int, *, routed: bool, gated: bool = True) -> list[WidthRules]:
        """Return one for each target. The widths that any of them proposes hold under all."""
        each = [
            WidthRules(d_model, routed, target, self.engine, gated=gated) for target in self.targets
        ]
        common = lcm(*(fit.working_step() for fit in each))
        return [structs.replace(fit, common_step=common) for fit in each]

    def d_model_step(self, *, routed: bool) -> int:
        needs = (need for fit in self.rules(1, routed=routed) for need in fit.binding_needs())
        return lcm(ESSENTIAL_MULTIPLE, *(need.d_model for need in needs))

    def experts_step(self) -> int:
        return lcm(*(lcm(self.expert_holders(each), each.ep or 1) for each in self.targets))

    def heads_step(self) -> int:
        return lcm(*(target.tp or 1 for target in self.targets))

    def expert_holders(self, target: Target) -> int:
        """Return how many ranks the routed experts are dealt to."""
        return (target.tp if "experts" in self.deployer.splits else target.ep) or 1

    def objections(
        self,
        d_model: int,
        d_ff: int | None = None,
        *,
        experts: int | None = None,
        heads: int | None = None,
        kv_heads: int | None = None,
    ) -> Iterator[str]:
        """Yield why the given sizes don't hold. With `experts`, d_ff is a routed expert's."""
        for fit in self.rules(d_model, routed=experts is not None):
            tp, holders = fit.target.tp or 1, self.expert_holders(fit.target)
            if d_ff and (need := fit.blocker(d_ff)):
                yield f"{fit.describe(need, str(d_ff))}: {need.consequence}"
            if experts and experts % holders:
                yield f"{experts} experts do not divide over {holders} ranks"
            if experts and not self.deployer.can_group(fit.target.tp, fit.target.ep):
                yield f"ep {fit.target.ep} does not divide tp {tp}, as {self.deployer.title} needs"
            if heads and heads % tp:
                yield f"{heads} attention heads do not divide over {tp} ranks"
            elif kv_heads and not self.deployer.can_split("kv_heads", kv_heads, tp):
                yield f"{kv_heads} key-value heads do not divide over {tp} ranks"
