from pathlib import Path
from typing import Annotated

from typer import Argument, Option


def serve(
    models: Annotated[
        list[str] | None,
        Argument(
            metavar="[[NAME=]PATH]...", help="Checkpoint files and folders; with none, the bundled models."
        ),
    ] = None,
    host: Annotated[str | None, Option(show_default="127.0.0.1")] = None,
    port: Annotated[int | None, Option(show_default="8000")] = None,
    device: Annotated[
        str | None,
        Option(
            help="cpu, cuda:N, several such as cuda:0,cuda:1, or all.", show_default="CUDA if there is one"
        ),
    ] = None,
    precision: Annotated[
        str | None,
        Option(help="float32, float16 or bfloat16.", show_default="float16 for images on CUDA, else float32"),
    ] = None,
    wait_compiled: Annotated[
        bool | None, Option("--wait-compiled", help="Be ready only once every model is tuned.")
    ] = None,
    compile: Annotated[bool | None, Option(help="Compile in the background.", show_default="compile")] = None,
    engines: Annotated[
        int | None,
        Option(help="Processes that run the models, on each device.", show_default="by the models"),
    ] = None,
    threads: Annotated[
        int | None, Option(help="Of all the engines together.", show_default="by the models")
    ] = None,
    max_batch: Annotated[int | None, Option(help="Rows in one pass.", show_default="measured")] = None,
    api_key_file: Annotated[
        Path | None, Option(help="Keys, one on each line. FEWSTEP_API_KEY also gives one.")
    ] = None,
    no_auth: Annotated[bool | None, Option("--no-auth", help="Need no key, on any address.")] = None,
    log_format: Annotated[str | None, Option(help="text or json.", show_default="text")] = None,
    log_requests: Annotated[
        bool | None, Option("--log-requests", help="Log every request, and not only failures.")
    ] = None,
    config: Annotated[Path | None, Option(envvar="FEWSTEP_CONFIG", help="A TOML file of settings.")] = None,
) -> None:
    """Serve models over HTTP."""
    from fewstep import server
    from fewstep.settings import Settings

    settings = Settings.load(
        config,
        models=models or None,
        host=host,
        port=port,
        device=device,
        precision=precision,
        wait_compiled=wait_compiled,
        compile=compile,
        engines=engines,
        threads=threads,
        max_batch=max_batch,
        api_key_file=api_key_file,
        no_auth=no_auth,
        log_format=log_format,
        log_requests=log_requests,
    )
    server.serve(settings)
