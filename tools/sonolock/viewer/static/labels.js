// Finding each ring's label a place where it covers no ring and no other label.

const HALF_HEIGHT_PX = 8;
const STEP_PX = 18;
const DIRECTIONS = [[0, -1], [0, 1], [1, 0], [-1, 0], [1, -1], [-1, -1], [1, 1], [-1, 1]];
// Next to the ring first, and then ever further out.
const PLACES = [0, 1, 2, 3, 5, 7].flatMap((steps) => DIRECTIONS.map((direction) => ({ direction, steps })));

let chosen = new Map(); // a label keeps its place beside its ring while that is free, and so does not jump

/**
 * Give each of {key, at, width} a `centre`, and a `leader` line if that is far from its ring.
 * Rings reach `clearance` from their `at`. A label for which there is no room is left out.
 */
export function placeLabels(labels, clearance, size) {
  const [before, placed] = [chosen, []];
  chosen = new Map();
  for (const one of labels) {
    const half = [one.width / 2 + 2, HALF_HEIGHT_PX];
    const centreAt = ({ direction, steps }) => {
      const reach = (clearance + 1 + steps * STEP_PX) / Math.hypot(...direction);
      const wanted = direction.map((sign, n) => one.at[n] + sign * (reach + half[n]));
      return wanted.map((at, n) => Math.max(half[n], Math.min(at, size[n] - half[n])));
    };
    const gaps = (centre, other, otherHalf = [0, 0]) => centre.map((at, n) => Math.max(Math.abs(at - other[n]) - half[n] - otherHalf[n], 0));
    const isFree = (centre) =>
      labels.every(({ at }) => Math.hypot(...gaps(centre, at)) >= clearance) &&
      placed.every((other) => gaps(centre, other.centre, other.half).some(Boolean));
    const last = before.get(one.key);
    const place = (last?.steps === 0 ? [last, ...PLACES] : PLACES).find((each) => isFree(centreAt(each)));
    if (!place) continue;
    chosen.set(one.key, place);
    const centre = centreAt(place);
    const corner = centre.map((at, n) => Math.max(at - half[n], Math.min(one.at[n], at + half[n])));
    const apart = Math.hypot(...gaps(centre, one.at));
    const onRing = one.at.map((at, n) => at + ((corner[n] - at) * (clearance - 5)) / apart);
    placed.push({ ...one, half, centre, leader: place.steps ? [onRing, corner] : null });
  }
  return placed;
}
