"""What training minimises. Each loss runs the tracker's own network and filter."""

import torch
from torch import Tensor

from sonolock.landmark.step import Step
from sonolock.training.sampling import Batch

_KEPT = 0.9  # the worst tenth of unlabelled samples are occlusions, not lessons
_PLACING_SHARPNESS = 120.0  # makes a softmax over a response nearly its argmax
_IDENTITY_SHARPNESS = 16.0
_ABSENT_SCORE = 0.5  # what the landmark must beat, and everything else must not
_IDENTITY_WEIGHT = 0.12


def cycle_loss(step: Step, batch: Batch) -> Tensor:
    """Algorithm 1: track forward twice, then back, and compare with the first label (Eq. 5, 8)."""
    features = _features(step, batch)
    start_mm = place_mm = batch.places_mm[:, 0]
    with torch.no_grad():  # a pseudo-label is rebuilt at the argmax, so nothing flows through it
        for here, there in ((0, 1), (1, 2)):
            filters = step.filter.fit(features[here], place_mm)
            score = _score(step, _correlate(step, filters, features[there]))
            place_mm = place_mm + step.cells_mm.T[score.argmax(1)]
    filters = step.filter.fit(features[2], place_mm)
    response = _score(step, _correlate(step, filters, features[0]))
    # Context lowers the whole response, so only its shape is compared.
    response = response / response.amax(1, keepdim=True).clamp(min=1e-3)
    apart_mm2 = (step.cells_mm - (start_mm - place_mm)[:, :, None]).square().sum(1)
    label = torch.exp(-0.5 * apart_mm2 / step.architecture.label_sigma_mm**2)
    area = torch.pi * (step.architecture.label_sigma_mm / step.architecture.cell_mm) ** 2
    losses = (response - label).square().sum(1) / area
    return losses.topk(max(1, int(_KEPT * len(losses))), largest=False).values.mean()


def known_motion_loss(step: Step, batch: Batch) -> Tensor:
    """Place the landmark exactly, tell it from everything near, and reject other landmarks."""
    template, near, far = _features(step, batch)
    filters = step.filter.fit(template, step.origin_mm)
    spectra = step.filter.spectra(torch.cat([near, far]))
    correlations = step.filter.correlate(filters.repeat(2, 1, 1, 1, 1)[:, :, None], spectra)
    truth_mm = torch.cat(batch.places_mm[:, 1:].unbind(1))
    visible = torch.cat(batch.visible[:, 1:].unbind(1))

    fine_mm = torch.linspace(-2.0, 2.0, 27, device=truth_mm.device)
    inverses = step.filter.inverses(truth_mm[:, :1] + fine_mm, truth_mm[:, 1:] + fine_mm)
    fine = step.filter.responses(correlations[:, :1], *inverses).flatten(1)
    misses_mm = torch.hypot(fine_mm[:, None], fine_mm).flatten()
    placing = (_PLACING_SHARPNESS * fine).softmax(1) @ misses_mm
    # A search far from the landmark is repeated on it, so its precision matters less.
    stakes = visible * torch.tensor([1.0, 0.3], device=fine.device).repeat_interleave(len(near))

    right = (step.cells_mm - truth_mm[:, :, None]).square().sum(1) < 1.5**2
    identity = _identity(_score(step, correlations), right & visible[:, None])
    strangers = step.filter.correlate(filters.roll(1, 0)[:, :, None], spectra[: len(near)])
    rejection = _identity(_score(step, strangers), torch.zeros_like(right[: len(near)]))
    placing_mm = (stakes * placing).sum() / stakes.sum().clamp(min=1)
    return placing_mm + _IDENTITY_WEIGHT * (identity + 0.5 * rejection)


@torch.no_grad()
def errors_mm(step: Step, batch: Batch) -> Tensor:
    """Return the tracking error in each visible, nearly centred search: what picks checkpoints."""
    template, near, _ = _features(step, batch)
    correlations = _correlate(step, step.filter.fit(template, step.origin_mm), near)
    coarse_mm = step.cells_mm.T[_score(step, correlations).argmax(1)]
    fine_mm = torch.linspace(-1.5, 1.5, 61, device=near.device)
    inverses = step.filter.inverses(coarse_mm[:, :1] + fine_mm, coarse_mm[:, 1:] + fine_mm)
    best = step.filter.responses(correlations[:, :1], *inverses).flatten(1).argmax(1)
    found_mm = coarse_mm + torch.cartesian_prod(fine_mm, fine_mm).flip(1)[best]
    errors: Tensor = (found_mm - batch.places_mm[:, 1]).norm(dim=1)
    return errors[batch.visible[:, 1]]


def _features(step: Step, batch: Batch) -> tuple[Tensor, ...]:
    features: Tensor = step.network(batch.patches.flatten(0, 1))
    return features.unflatten(0, (-1, 3)).unbind(1)


def _correlate(step: Step, filters: Tensor, features: Tensor) -> Tensor:
    return step.filter.correlate(filters[:, :, None], step.filter.spectra(features))


def _score(step: Step, correlations: Tensor) -> Tensor:
    maps = step.filter.responses(correlations, step.inverse_x, step.inverse_y).flatten(2)
    return maps.new_tensor(step.architecture.head_shares) @ maps


def _identity(scores: Tensor, right: Tensor) -> Tensor:
    """Cross-entropy over the cells and one more answer, "absent", right where no cell is."""
    logits = torch.nn.functional.pad(_IDENTITY_SHARPNESS * (scores - _ABSENT_SCORE), (0, 1))
    right = torch.cat([right, ~right.any(1, keepdim=True)], 1)
    return (logits.logsumexp(1) - logits.masked_fill(~right, -torch.inf).logsumexp(1)).mean()
