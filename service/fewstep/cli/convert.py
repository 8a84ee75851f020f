from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from fewstep.cli.inspect import describe
from fewstep.cli.options import Force
from fewstep.cli.output import announce, progress_bar
from fewstep_models.files import check_output
from fewstep_models.sniff import research_file

FORMATS = (
    "sit, meanflow-sit, shortcut-models, meanflow, rectified-flow, py-meanflow, torchcfm or fb-flow-matching."
)
QUIET_BYTES = 2**26  # a smaller file is done before a progress bar could be read


def convert(
    source: Annotated[
        Path, Argument(help="A research checkpoint: a file, or the folder that JAX code wrote.")
    ],
    output: Annotated[Path, Option("--output", "-o", help="The checkpoint to write.")],
    format: Annotated[str | None, Option("--from", help=FORMATS, show_default="worked out")] = None,
    method: Annotated[
        str | None, Option(help="fm, reflow or shortcut; needed for rectified-flow and shortcut-models.")
    ] = None,
    weights: Annotated[
        str | None, Option(help="ema, raw, or the name of a set.", show_default="ema, if there is one")
    ] = None,
    heads: Annotated[
        int | None, Option(min=1, help="Attention heads, of a network that was not released.")
    ] = None,
    head_width: Annotated[int | None, Option(min=1, help="Or else the channels of each head.")] = None,
    size: Annotated[
        int | None, Option(min=1, max=4096, help="The side of the state: of the latent, if there is a VAE.")
    ] = None,
    trained_steps: Annotated[
        int | None, Option(min=1, max=4096, help="Shortcut's finest step count.", show_default="128")
    ] = None,
    vae: Annotated[
        str | None,
        Option(help="A name on the Hugging Face Hub, a folder, or none.", show_default="the format's"),
    ] = None,
    labels: Annotated[
        Path | None,
        Option(help="Class names, one on each line.", show_default="ImageNet's, for 1,000 classes"),
    ] = None,
    force: Force = False,
) -> None:
    """Convert a research checkpoint. No code in it is run."""
    check_output(output, force, inputs=[source, research_file(source), labels])
    is_small = source.is_file() and source.stat().st_size < QUIET_BYTES
    from fewstep_models import importers

    flags = importers.Flags(format, method, weights, heads, head_width, size, trained_steps, vae, labels)
    with progress_bar(quiet=is_small) as show:
        checkpoint = importers.convert(source, output, flags, show, force)
    describe(checkpoint)
    announce(output)
