"""A comparison as one HTML page."""

import io

import numpy as np
from PIL import ImageFilter

import fewstep_pictures as pictures
from fewstep.compare import charts, tables
from fewstep.compare.observations import Observations
from fewstep.tables import Document
from fewstep.web.pages import address, fill
from fewstep_models.quality.paths import Floats

LARGEST_PICTURE = 384  # pixels across


def render(comparison: Document, seen: Observations) -> str:
    drawn = {}
    if comparison["verdict"]["figure"]:
        drawn["Quality against latency"] = address(charts.against_latency(comparison), "svg+xml")
        drawn["Quality against steps"] = address(charts.against_steps(comparison), "svg+xml")
    gallery: dict[str, dict[int, str | None]] = {}
    for arm in seen.arms:
        picture = _picture(np.concatenate(arm.shown)) if arm.shown else None
        gallery.setdefault(arm.facts["model"], {})[arm.facts["steps"]] = picture
    return fill(
        "comparison.html",
        comparison=comparison,
        charts=drawn,
        gallery=gallery if any(any(row.values()) for row in gallery.values()) else {},
        real=seen.data and _picture(seen.data.shown),
        tables=tables.tables(comparison),
        method=tables.method(comparison),
    )


def _picture(samples: Floats) -> str | None:
    if not pictures.can_draw(samples.shape[1:]):
        return None
    picture = pictures.draw(samples.astype(np.float32))
    if samples.ndim == 2:
        picture = picture.convert("RGB").filter(ImageFilter.MinFilter(3))  # larger dots, for a small picture
    picture.thumbnail((LARGEST_PICTURE, LARGEST_PICTURE))
    picture.save(file := io.BytesIO(), "PNG")
    return address(file.getvalue(), "png")
