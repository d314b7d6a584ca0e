from pathlib import Path
from typing import Annotated

import smoothflow as sf
from smoothflow.cli.console import notice
from smoothflow.cli.options import ModelPath, option, output_option


def export(
    model: ModelPath,
    *,
    output: Annotated[Path, output_option("The .onnx file to write.")],
    sampler: Annotated[
        bool, option("Map noise to samples; do not score.", None, "--sampler")
    ] = False,
) -> None:
    """Write a vector flow or a numeric table model as ONNX."""
    loaded = sf.load(model)
    error = sf.adapters.export_onnx(loaded, output, sampler=sampler)
    notice(f"Wrote {output}. In ONNX Runtime it agrees with the model to {error:.1g}.")
