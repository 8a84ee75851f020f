"""What the four transformer formats share."""

import math
from typing import Any

from fewstep_models.importers.conversion import Conversion
from fewstep_models.spec import require

# The released sizes: heads, by width and depth.
HEADS = {(384, 12): 6, (768, 12): 12, (1024, 16): 16, (1024, 24): 16, (1152, 28): 16}
BACKWARDS = {"clock_start": 1.0, "clock_rate": -1.0}  # for a network that has noise at time 1
BLOCK = {
    "modulation": "adaLN_modulation.1",
    "qkv": "attn.qkv",
    "mix": "attn.proj",
    "expand": "mlp.fc1",
    "contract": "mlp.fc2",
}


def settings(job: Conversion, width: int, depth: int, patch: int, mlp_width: int) -> dict[str, Any]:
    known = HEADS.get((width, depth))
    given = job.heads({"heads": known} if known else None)
    part = next(iter(given.values()), 1)
    require(
        width % part == 0, f"--heads and --head-width must divide its width, {width}, and {part} does not"
    )
    heads = width // part if "head_width" in given else part
    return {"width": width, "depth": depth, "heads": heads, "patch": patch, "mlp_width": mlp_width}


def square_side(tokens: int, patch: int) -> int:
    require(math.isqrt(tokens) ** 2 == tokens, f"its {tokens} positions do not make a square")
    return math.isqrt(tokens) * patch
