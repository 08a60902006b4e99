"""Memory bandwidth of common devices, in GB/s, as their makers publish it."""

BANDWIDTHS = {
    "a100": 2000,  # 80 GB SXM, rounded.
    "h100": 3350,  # SXM.
    "h100-pcie": 2000,
    "h200": 4800,
    "b200": 8000,
    "l40s": 864,
    "l4": 300,
    "rtx-3090": 936,
    "rtx-4090": 1008,
    "rtx-5090": 1792,
    "mi300x": 5300,
    "tpu-v5e": 820,
    "m2-ultra": 800,
    "m3-max": 400,  # The larger of two versions, as is the next.
    "m4-max": 546,
    "jetson-orin-nano-super": 102,
    "jetson-agx-orin": 204.8,
    "raspberry-pi-5": 17,
}
