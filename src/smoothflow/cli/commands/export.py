from pathlib import Path
from typing import Annotated

from typer import Option

from smoothflow.cli.console import check_output, notice
from smoothflow.cli.options import ModelPath
from smoothflow.cli.tables import load_model


def export(
    model: ModelPath,
    *,
    output: Annotated[
        Path, Option("--output", "-o", metavar="FILE", help="The .onnx file to write.")
    ],
    sampler: Annotated[
        bool, Option("--sampler", help="Export the map from noise to samples, not the score.")
    ] = False,
) -> None:
    """Write a vector flow or a numeric table model as ONNX."""
    check_output(output, inputs=[model])
    loaded = load_model(model)

    from smoothflow.adapters import export_onnx

    notice("Translating the model, which can take a few minutes.")
    error = export_onnx(loaded, output, sampler=sampler)
    notice(f"Wrote {output}. In ONNX Runtime it agrees with the model to {error:.1g}.")
