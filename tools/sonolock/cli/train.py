"""`sonolock train`: learn the landmark features from unlabelled recordings and the phantom."""

from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated

import numpy as np
import typer

from sonolock.cli.progress import with_progress
from sonolock.cli.tracking_options import DeviceOption, PresetOption, SpacingOption, parse_spacing
from sonolock.core.errors import DeviceError, InvalidInputError
from sonolock.core.files import check_writable

_MOST_RUNS = 320  # about 1 GB of 640x480 frames
_PHANTOMS_PER_CALIBRATION = 25


def command(
    folders: Annotated[list[Path], typer.Argument(metavar="FOLDER...", help="Recordings.")],
    out: Annotated[Path, typer.Option(metavar="FILE", help="The weights to write.")],
    start: Annotated[
        str | None,
        typer.Option("--from", metavar="FILE|shipped", help="Fine-tune these weights."),
    ] = None,
    preset: PresetOption = None,
    device: DeviceOption = None,
    spacing: SpacingOption = None,
    height_mm: Annotated[
        float | None,
        typer.Option(min=1, help="The rough height of images whose spacing is unknown."),
    ] = None,
    annotations: Annotated[
        bool, typer.Option(help="Centre templates on annotated points, where there are any.")
    ] = True,
    steps: Annotated[int | None, typer.Option(min=1, help="By default, the preset's.")] = None,
    phantoms: Annotated[
        int | None, typer.Option(min=1, help="How many phantom scenes to train on too.")
    ] = None,
    seed: Annotated[int, typer.Option(min=0)] = 0,
    resume: Annotated[bool, typer.Option("--resume", help="Go on from FILE.checkpoint.")] = False,
) -> None:
    """Train the landmark features, or fine-tune them on a site's recordings."""
    if not find_spec("torch"):
        raise DeviceError('training needs torch: pip install ".[train]"')
    from sonolock.corpus.material import assemble
    from sonolock.corpus.outcomes import calibrated
    from sonolock.corpus.recordings import find_recordings
    from sonolock.corpus.trials import trial_clips
    from sonolock.landmark.presets import preset_named
    from sonolock.landmark.weights import Weights, load_weights
    from sonolock.training.checkpoints import unfinished_run
    from sonolock.training.devices import training_device
    from sonolock.training.trainer import RECIPES, Trainer

    chosen, checkpoint = preset_named(preset or "fast"), out.with_name(f"{out.name}.checkpoint")
    check_writable(out)
    base = load_weights(chosen, None if start == "shipped" else Path(start)) if start else None
    chosen = base.preset if base else chosen  # older weights keep their own architecture
    recipe = RECIPES[chosen.name].for_fine_tuning() if base else RECIPES[chosen.name]
    if saved := unfinished_run(checkpoint, resume):
        recipe = saved.recipe
    recipe = replace(
        recipe, steps=steps or recipe.steps, phantoms=phantoms or recipe.phantoms, seed=seed
    )
    if saved and (saved.preset_name, saved.recipe) != (chosen.name, recipe):
        raise InvalidInputError(
            f"{checkpoint} is from other settings: --preset {saved.preset_name} --steps "
            f"{saved.recipe.steps} --phantoms {saved.recipe.phantoms} --seed {saved.recipe.seed}"
        )
    with training_device(device or "cpu") as where:
        runs, rng = [], np.random.default_rng(seed)
        for folder in folders:
            recordings = find_recordings(folder, parse_spacing(spacing), height_mm, annotations)
            most = max(1, _MOST_RUNS // (len(folders) * len(recordings)))
            reading = with_progress(recordings, f"Reading {folder.name}")
            runs.append([run for recording in reading for run in recording.runs(most, rng)])
        material, checks = assemble(
            runs, recipe.phantoms, not recipe.known_samples, annotations, seed
        )
        trainer = Trainer(chosen, recipe, material, where, base.tensors if base else None)
        before_mm = {name: trainer.error_mm(clips) for name, clips in vars(checks).items()}
        if saved:
            trainer = Trainer.resumed(saved, material, where)
        for _ in with_progress(trainer.run(checkpoint), "Training", recipe.steps - trainer.done):
            pass
    if not trainer.is_first_process:
        return
    count = max(2, recipe.phantoms // _PHANTOMS_PER_CALIBRATION)
    clips = list(with_progress(trial_clips(count, recipe.calibration_landmarks), "Drawing", count))
    weights = Weights(trainer.preset, trainer.best)
    calibrated(weights, lambda: with_progress(clips, "Calibrating")).save(out)
    checkpoint.unlink()
    print("Mean error between pairs of frames that training did not see:")
    for name, clips in vars(checks).items():
        print(
            f"  {name:11} before {before_mm[name]:.3f} mm, after {trainer.error_mm(clips):.3f} mm"
        )
    print(f"Wrote {out}; use it with --weights.")
