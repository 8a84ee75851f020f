"""Scores the bundled Fashion-MNIST models over HTTP, and draws the README's picture."""

import sys
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont

import fewstep_pictures as pictures
from fewstep_client import Client
from fewstep_models.data import builtin
from fewstep_models.quality.distances import frechet
from judge import Judge
from launch import serving

METHODS = ["fm", "reflow", "shortcut", "meanflow"]
STEPS = [1, 4, 128]
SAMPLES, SHOWN = 1000, 10
PICTURE = Path(__file__).parents[1] / "docs/images/methods.png"


def print_scores(client: Client) -> None:
    judge, test = Judge(), builtin.fashion("t10k")
    reference, _ = judge(test.samples)

    def score(images: np.ndarray, labels: np.ndarray | None) -> str:
        features, classes = judge(images)
        return f"{frechet(features, reference):.1f}, {np.mean(classes == labels):.0%}"

    train = builtin.fashion()
    assert train.labels is not None
    print(f"Real training images: {score(train.samples[:SAMPLES], train.labels[:SAMPLES])}\n")
    print("| Model | 1 step | 4 steps | 128 steps |\n| --- | --- | --- | --- |")
    for model in (f"fashion-{method}" for method in METHODS):
        counts = STEPS if model == "fashion-fm" else STEPS[:2]  # 128 steps take minutes
        results = (client.sample(model, steps=steps, n=SAMPLES, seed=1, timeout=3600) for steps in counts)
        print(
            f"| `{model}` |", " | ".join(score(one.samples, one.labels) for one in results), "|", flush=True
        )


def draw(client: Client) -> Image.Image:
    """A row for each method, and a column for each step count: the ten classes, from the same noise."""
    margin, top, gap, width, height = 110, 34, 10, 5 * 56, 2 * 56
    size = margin + len(STEPS) * (width + gap), top + len(METHODS) * (height + gap)
    sheet = Image.new("L", size, "white")
    pen, font = ImageDraw.Draw(sheet), ImageFont.load_default(18)
    for column, steps in enumerate(STEPS):
        left = margin + column * (width + gap)
        pen.text(
            (left + width / 2, top / 2), f"{steps} step{'s' * (steps > 1)}", font=font, anchor="mm", fill=0
        )
        for row, method in enumerate(METHODS):
            upper = top + row * (height + gap)
            samples = client.sample(
                f"fashion-{method}", steps=steps, label=list(range(SHOWN)), seed=1
            ).samples
            tile = pictures.grid(samples, columns=5).resize((width, height), Image.Resampling.NEAREST)
            sheet.paste(tile, (left, upper))
            if not column:
                pen.text((gap, upper + height / 2), method, font=font, anchor="lm", fill=0)
    return sheet


def main() -> None:
    models = [f"fashion-{method}" for method in METHODS]
    with serving(*models, "--wait-compiled", *sys.argv[1:]) as server, Client(server.url) as client:
        draw(client).save(PICTURE, optimize=True)
        print_scores(client)


if __name__ == "__main__":
    main()
