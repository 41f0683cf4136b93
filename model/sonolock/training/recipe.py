"""The settings of a training run."""

from dataclasses import dataclass, replace


@dataclass(frozen=True)
class Recipe:
    """How to train. The batch sizes are per process."""

    steps: int
    phantoms: int
    known_samples: int
    cycle_samples: int
    cycle_weight: float
    learning_rate: float
    paper_optimiser: bool  # SGD on the network alone; otherwise SOAP, on everything
    calibration_landmarks: int  # per scene
    seed: int = 0

    def for_fine_tuning(self) -> "Recipe":
        """A shorter, gentler run, in which a site's recordings outweigh the phantom."""
        return replace(
            self,
            steps=self.steps // 8,
            phantoms=self.phantoms // 5,
            learning_rate=self.learning_rate / 8,
        )
