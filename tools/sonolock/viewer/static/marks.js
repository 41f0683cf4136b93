// Landmarks and suggestions on the image: rings, trails, bounds, contours and labels.

import { FONT, INK, circle, colourOf, label, line, runsOf, ticks, trackedIn } from "./canvas.js";
import { placeLabels } from "./labels.js";
import { bound } from "./words.js";

const TRAIL_S = 4;
const ROOMY_PX = 480; // a narrower image has no room for the bounds beside the names
const RING_MM = 6; // so that a click on the next vessel is not taken for a click on this one

const ringRadius = ({ pxPerMm }) => Math.min(Math.max(RING_MM * pxPerMm, 8), 36);

/** Return the nearest of some things whose ring a place on the screen is in. */
export function ringAt(port, place, things, pixelOf) {
  const distance = (thing) => Math.hypot(...port.toScreen(pixelOf(thing)).map((at, n) => at - place[n]));
  const reach = Math.min(ringRadius(port), RING_MM * port.pxPerMm);
  return things.filter((thing) => pixelOf(thing) && distance(thing) <= reach).sort((a, b) => distance(a) - distance(b))[0];
}

export function drawMarks(pen, port, { scene, picture, marks, samples, selected, canEdit }) {
  const { plane, toScreen, size } = port;
  const recent = samples.filter((sample) => sample.time_s > scene.time_s - TRAIL_S);
  const ring = plane.cut_px === null ? ringRadius(port) : 0;
  const labels = [];
  for (const mark of marks.filter((mark) => mark.position_px)) {
    const isSure = mark.state === "tracking";
    const colour = isSure ? colourOf(scene, mark.name) : INK.caution;
    for (const run of runsOf(scene, recent, (sample) => trackedIn(sample, mark.name)?.position_px)) {
      line(pen, run.map(([, position]) => toScreen(position)), `${colour}b0`, 1.5);
    }
    for (const contour of plane.contours_px) {
      line(pen, [...contour, contour[0]].map((point) => toScreen(point, [0, 1])), colour, 2, isSure ? [] : [5, 5]);
    }
    drawMark(pen, port, mark, { colour, ring, isSelected: mark.name === selected });
    if (!ring && !isSure) label(pen, "? uncertain", size[0] - 6, 34, colour, "right");
    const [sure, unsure] = size[0] < ROOMY_PX ? ["", " ?"] : [` ${bound(mark.bound_mm)} mm`, " ? uncertain"];
    const text = `${mark.warnings.length ? "⚠ " : ""}${mark.name}${isSure ? sure : unsure}`;
    if (ring) labels.push({ key: mark.name, text, colour, at: toScreen(mark.position_px) });
  }
  for (const { rank, point_px } of canEdit ? picture.suggested : []) {
    line(pen, circle(toScreen(point_px), ring), "#0009", 4);
    line(pen, circle(toScreen(point_px), ring), "#fff", 2, [2, 4]);
    labels.push({ key: rank, text: `+ ${rank}`, colour: "#fff", at: toScreen(point_px) });
  }
  drawLabels(pen, labels, ring + 6, size);
  const lost = marks.filter((mark) => !mark.position_px);
  lost.forEach(({ name }, row) => label(pen, `✕ ${name} lost`, 40, 40 + 16 * row, INK.fault));
}

function drawMark(pen, { toScreen, pxPerMm }, mark, { colour, ring, isSelected }) {
  const at = toScreen(mark.position_px);
  if (ring) line(pen, circle(at, ring), "#0009", 4);
  if (ring) line(pen, circle(at, ring), colour, 1.5, mark.state === "tracking" ? [] : [4, 4]);
  if (isSelected) line(pen, circle(at, ring + 8), INK.caution, 2, [2, 3]);
  ticks(pen, at, ...(ring ? [ring - 3, ring + 5] : [7, 13]), colour);
  if (mark.bound_mm !== null) {
    line(pen, circle(at, mark.bound_mm * pxPerMm), colour);
    pen.fillStyle = `${colour}70`;
    pen.fill();
  }
  const [x, y] = mark.predicted_px ? toScreen(mark.predicted_px) : at;
  if (Math.hypot(x - at[0], y - at[1]) > 3) { // any closer, it would hide the bound
    line(pen, [[x - 4, y], [x, y - 4], [x + 4, y], [x, y + 4], [x - 4, y]], "#fff");
  }
}

function drawLabels(pen, labels, clearance, size) {
  pen.font = "600 12px system-ui, sans-serif";
  const inView = labels.filter(({ at }) => at.every((place, n) => -clearance < place && place < size[n] + clearance));
  const measured = inView.map((one) => ({ ...one, width: pen.measureText(one.text).width }));
  for (const { text, colour, centre, leader } of placeLabels(measured, clearance, size)) {
    if (leader) line(pen, leader, `${colour}a0`);
    label(pen, text, ...centre, colour, "center");
  }
  pen.font = FONT;
}
