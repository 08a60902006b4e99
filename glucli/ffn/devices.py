"""The memory of common devices, as their makers publish it."""

from msgspec import Struct


class Hardware(Struct, frozen=True):
    name: str
    gigabytes: int
    """Of its largest version."""
    bandwidth: float
    """In GB/s."""

    @property
    def capacity(self) -> int:
        """Bytes. Makers count memory in either kind of gigabyte, and this is the larger."""
        return self.gigabytes * 2**30


HARDWARE = {
    each.name: each
    for each in (
        Hardware("a100", 80, 2000),  # SXM, rounded.
        Hardware("h100", 80, 3350),  # SXM.
        Hardware("h100-pcie", 80, 2000),
        Hardware("h200", 141, 4800),
        Hardware("b200", 180, 8000),
        Hardware("l40s", 48, 864),
        Hardware("l4", 24, 300),
        Hardware("rtx-3090", 24, 936),
        Hardware("rtx-4090", 24, 1008),
        Hardware("rtx-5090", 32, 1792),
        Hardware("mi300x", 192, 5300),
        Hardware("tpu-v5e", 16, 820),
        Hardware("m2-ultra", 192, 800),
        Hardware("m3-max", 128, 400),
        Hardware("m4-max", 128, 546),
        Hardware("jetson-orin-nano-super", 8, 102),
        Hardware("jetson-agx-orin", 64, 204.8),
        Hardware("raspberry-pi-5", 8, 17),
    )
}
