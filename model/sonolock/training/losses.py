"""What training minimises. Each loss runs the tracker's own network and filter."""

import torch
from torch import Tensor

from sonolock.landmark.peaks import read_peaks
from sonolock.landmark.step import Step
from sonolock.training.sampling import Batch

_KEPT = 0.9  # the worst tenth of unlabelled samples are occlusions, not lessons
_PLACING_SHARPNESS = 60.0  # makes a softmax over a response nearly its argmax
_IDENTITY_SHARPNESS = 16.0
_ABSENT_SCORE = 0.5  # what the landmark must beat, and everything else must not
_CORE_WEIGHT = 0.15
_IDENTITY_WEIGHT = 0.06
_NEAR_MM = 7.0
_MARK_MM, _MARK_HEIGHT, _MARKING_WEIGHT = 1.6, 2.5, 0.4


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
    template, near, far = features = _features(step, batch)
    filters = step.filter.fit(template, step.origin_mm, batch.centred)
    spectra = step.filter.spectra(torch.cat([near, far]))
    correlations = step.filter.correlate(filters.repeat(2, 1, 1, 1, 1)[:, :, None], spectra)
    truth_mm = torch.cat(batch.places_mm[:, 1:].unbind(1))
    visible = torch.cat(batch.visible[:, 1:].unbind(1))

    fine_mm = torch.linspace(-2.7, 2.7, 31, device=truth_mm.device)
    inverses = step.filter.inverses(truth_mm[:, :1] + fine_mm, truth_mm[:, 1:] + fine_mm)
    maps = step.filter.responses(correlations, *inverses).flatten(2)
    fine = torch.stack([_placing(step, maps), maps[:, 0]], 1)
    # Scaled by its own spread, a response gains nothing by being sharp, only by being right.
    fine = fine / (fine.std(2, keepdim=True) + 0.01)
    misses_mm = torch.hypot(fine_mm[:, None], fine_mm).flatten()
    placing = (
        (_PLACING_SHARPNESS * fine).softmax(2)
        @ misses_mm
        @ fine.new_tensor([1 - _CORE_WEIGHT, _CORE_WEIGHT])
    )
    # A search far from the landmark is repeated on it, so its precision matters less.
    stakes = visible * torch.tensor([1.0, 0.4], device=fine.device).repeat_interleave(len(near))

    apart_mm2 = (step.cells_mm - truth_mm[:, :, None]).square().sum(1)
    right = (apart_mm2 < 1.5**2) & visible[:, None]
    identity = _identity(_score(step, correlations), right)
    # From frame to frame the first head must hold on alone, whatever its surroundings do.
    core = step.filter.responses(correlations[:, :1], step.inverse_x, step.inverse_y).flatten(1)
    identity = identity + _identity(core.masked_fill(apart_mm2 > _NEAR_MM**2, -1.0), right)
    strangers = step.filter.correlate(filters.roll(1, 0)[:, :, None], spectra[: len(near)])
    rejection = _identity(_score(step, strangers), torch.zeros_like(right[: len(near)]))
    placing_mm = (stakes * placing).sum() / stakes.sum().clamp(min=1)
    marking = _marking(step, torch.stack([f[:, 0, 0] for f in features], 1), batch)
    return placing_mm + _MARKING_WEIGHT * marking + _IDENTITY_WEIGHT * (identity + 0.3 * rejection)


@torch.no_grad()
def errors_mm(step: Step, batch: Batch, centring: bool) -> Tensor:
    """Return the error in each visible, nearly centred search, by the estimator that is served."""
    architecture, (template, near, _) = step.architecture, batch.patches.unbind(1)
    seeded = step.filter.fit(step.network(template), step.origin_mm, centring * batch.centred)
    filters = torch.stack([seeded, seeded], 2)  # the adaptive filter starts as the seed's
    rows = step.locate(filters, near).numpy(force=True)
    peaks = read_peaks(rows, [0j] * len(rows), [1.0] * len(rows), architecture)
    found_mm = near.new_tensor([(peak.position.real, peak.position.imag) for peak in peaks])
    errors: Tensor = (found_mm - batch.places_mm[:, 1]).norm(dim=1)
    return errors[batch.visible[:, 1]]


def _features(step: Step, batch: Batch) -> tuple[Tensor, ...]:
    features: Tensor = step.network(batch.patches.flatten(0, 1))
    return features.reshape(-1, 3, *features.shape[1:]).unbind(1)


def _correlate(step: Step, filters: Tensor, features: Tensor) -> Tensor:
    return step.filter.correlate(filters[:, :, None], step.filter.spectra(features))


def _score(step: Step, correlations: Tensor) -> Tensor:
    maps = step.filter.responses(correlations, step.inverse_x, step.inverse_y).flatten(2)
    return maps.new_tensor(step.architecture.head_shares) @ maps


def _marking(step: Step, maps: Tensor, batch: Batch) -> Tensor:
    """Teach one channel to mark a vessel's centre. Edges alone would pull aside as it swells."""
    centres_mm = batch.places_mm - batch.clicks_mm[:, None]
    known = batch.visible & centres_mm.isfinite().all(2)
    x_mm2, y_mm2 = (step.filter.axis_mm - centres_mm[known][:, :, None]).square().unbind(1)
    apart_mm2 = x_mm2[:, None] + y_mm2[:, :, None]
    mark = torch.exp(-0.5 * apart_mm2 / _MARK_MM**2)
    misses = (maps[known] / _MARK_HEIGHT - mark).square() * (apart_mm2 < _NEAR_MM**2)
    return misses.sum() / mark.square().sum().clamp(min=1)


def _placing(step: Step, maps: Tensor) -> Tensor:
    return (step.trust(maps.amax(2, keepdim=True)) * maps).sum(1)


def _identity(scores: Tensor, right: Tensor) -> Tensor:
    """Cross-entropy over the cells and one more answer, "absent", right where no cell is."""
    logits = torch.nn.functional.pad(_IDENTITY_SHARPNESS * (scores - _ABSENT_SCORE), (0, 1))
    right = torch.cat([right, ~right.any(1, keepdim=True)], 1)
    return (logits.logsumexp(1) - logits.masked_fill(~right, -torch.inf).logsumexp(1)).mean()
