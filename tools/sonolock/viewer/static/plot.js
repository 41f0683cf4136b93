// A strip chart whose right edge is the present.

import { INK, begin, label, line, roundStep } from "./canvas.js";

const LEFT_PX = 34;
const RIGHT_PX = 12;

export const timeScale = (scene, width) => (time_s) =>
  width - RIGHT_PX - ((scene.time_s - time_s) / scene.span_s) * (width - LEFT_PX - RIGHT_PX);

/**
 * Draw series of {runs, colour, dash, name}. A run's points are [time, value], or with a bound,
 * [time, [value, bound]]. Whatever lies beyond `limits` is hatched, and `drafts` are limits with
 * grips, which may not be in force yet. Return the vertical scale, which `range` can hold still.
 */
export function plot(canvas, scene, series, { least, limits = [], drafts = [], range, hasTimes = false }) {
  const [pen, width, height] = begin(canvas);
  const [top, bottom, right] = [7, height - (hasTimes ? 18 : 7), width - RIGHT_PX];
  if (bottom - top < 10) return null;
  const [low, high, step] = range ?? rangeOf(series, least, [...limits, ...drafts], (bottom - top) / 20);
  const toX = timeScale(scene, width);
  const toY = (value) => bottom - ((value - low) / (high - low)) * (bottom - top);

  pen.fillStyle = "#0a0e13";
  pen.fillRect(LEFT_PX, top, right - LEFT_PX, bottom - top);
  for (let n = Math.ceil(low / step); n * step <= high; n++) {
    const y = Math.round(toY(n * step)) + 0.5;
    line(pen, [[LEFT_PX, y], [right, y]], n ? INK.grid : "#435162");
    label(pen, String(Number((n * step).toPrecision(6))).replace("-", "−"), LEFT_PX - 5, y, INK.dim, "right");
  }
  for (let ago = 0; ago <= scene.span_s; ago += roundStep(scene.span_s / 5)) {
    const x = Math.round(toX(scene.time_s - ago)) - 0.5;
    line(pen, [[x, top], [x, bottom]], INK.grid);
    if (hasTimes) label(pen, ago ? `−${Number(ago.toFixed(1))} s` : "0", x, bottom + 10, INK.dim, "center");
  }
  pen.beginPath();
  pen.rect(LEFT_PX, top, right - LEFT_PX, bottom - top);
  pen.clip();
  limits.forEach((limit, side) => {
    if (limit !== null) hatch(pen, toY(limit), side ? top : bottom, right);
  });
  for (const { runs, colour, dash } of series) {
    for (const run of runs) {
      const edge = (sign) => run.map(([time_s, value]) => [toX(time_s), toY(widened(value, sign))]);
      if (Array.isArray(run[0][1])) {
        line(pen, [...edge(1), ...edge(-1).reverse()], "#0000");
        pen.fillStyle = `${colour}48`;
        pen.fill();
      }
      line(pen, edge(0), colour, 1.5, dash);
    }
  }
  drawLegend(pen, series.filter(({ name }) => name), bottom - 8, right);
  drafts.forEach((draft, side) => {
    if (draft !== null) drawGrip(pen, Math.round(toY(draft)) + 0.5, right, draft !== limits[side]);
  });
  return { range: [low, high, step], toY, toValue: (y) => low + ((bottom - y) / (bottom - top)) * (high - low) };
}

function drawGrip(pen, y, right, isNew) {
  if (isNew) line(pen, [[LEFT_PX, y], [right, y]], INK.accent, 1.5, [6, 4]);
  line(pen, [[LEFT_PX + 10, y], [LEFT_PX + 38, y]], isNew ? INK.accent : INK.caution, 7);
}

const widened = (value, sign) => (Array.isArray(value) ? value[0] + sign * value[1] : value);

/** The range moves in whole steps, so that it is mostly still. */
function rangeOf(series, [low, high], limits, ticks) {
  for (const limit of limits.filter((limit) => limit !== null)) {
    [low, high] = [Math.min(low, limit * 1.3), Math.max(high, limit * 1.3)];
  }
  for (const [, value] of series.flatMap(({ runs }) => runs.flat())) {
    [low, high] = [Math.min(low, widened(value, -1)), Math.max(high, widened(value, 1))];
  }
  const step = roundStep((high - low) / Math.max(ticks, 2));
  const half = step / 2;
  return [Math.floor(low / half) * half, Math.ceil(high / half) * half, step];
}

function hatch(pen, limitY, edgeY, right) {
  const rise = Math.abs(edgeY - limitY);
  const upper = Math.min(edgeY, limitY);
  pen.beginPath();
  for (let x = LEFT_PX - rise; x < right; x += 8) {
    pen.moveTo(x, upper + rise);
    pen.lineTo(x + rise, upper);
  }
  Object.assign(pen, { strokeStyle: "#ffc53d30", lineWidth: 1 });
  pen.stroke();
  line(pen, [[LEFT_PX, Math.round(limitY) + 0.5], [right, Math.round(limitY) + 0.5]], INK.caution);
}

function drawLegend(pen, series, y, right) {
  let x = LEFT_PX + 6;
  for (const { name, colour, dash } of series) {
    const next = x + 34 + pen.measureText(name).width;
    if (next > right) return;
    line(pen, [[x, y], [x + 18, y]], colour, 1.5, dash);
    label(pen, name, x + 22, y, colour);
    x = next;
  }
}
