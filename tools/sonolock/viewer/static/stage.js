// The image, or a volume's three slices, with landmarks, trails, bounds and contours.

import { FONT, INK, begin, colourOf, label, line, roundStep, runsOf, trackedIn } from "./canvas.js";
import { byId, make } from "./dom.js";
import { bound } from "./words.js";

const TRAIL_S = 4;
const GAP_PX = 6;
const ROOMY_PX = 480; // a narrower image has no room for the bounds beside the names

const stage = byId("stage");
let shown = null; // the picture on the screen, which is the one that a click means

/** Give each plane of a picture its bitmap. */
export async function decodePicture(picture, jpegs) {
  let start = 0;
  const blobs = picture.planes.map((plane) => new Blob([jpegs.subarray(start, (start += plane.jpeg))]));
  const bitmaps = await Promise.all(blobs.map((blob) => createImageBitmap(blob)));
  bitmaps.forEach((bitmap, n) => (picture.planes[n].bitmap = bitmap));
  return picture;
}

/** Call back with the clicked picture's number, the pixel, and the name of a ring round it. */
export function onPress(callback) {
  stage.addEventListener("contextmenu", (event) => event.preventDefault());
  stage.onpointerdown = (event) => {
    if (shown?.planes.length !== 1 || event.target === stage) return;
    // A finger may be starting to scroll, so its press counts only once it has become a tap.
    const press = pressAt(event);
    stage.onclick = event.pointerType === "touch" ? () => callback(press, event) : null;
    if (!stage.onclick) callback(press, event);
  };
}

function pressAt(event) {
  const box = event.target.getBoundingClientRect();
  const [x, y] = [event.clientX - box.left, event.clientY - box.top];
  const { size_px } = shown.planes[0];
  const toScreen = projection(shown.planes[0], box.width, box.height);
  const isHit = ({ position_px }) => {
    const [markX, markY] = position_px ? toScreen(position_px) : [NaN, NaN];
    return Math.hypot(markX - x, markY - y) <= ringRadius(box.width);
  };
  const [x_px, y_px] = [x / box.width, y / box.height].map((share, axis) =>
    Math.min(Math.max(share * size_px[axis] - 0.5, 0), size_px[axis] - 1),
  );
  return { point: { picture: shown.number, x_px, y_px }, hit: shown.marks.find(isHit)?.name };
}

export function drawStage({ scene, picture, marks, samples, selected }) {
  shown = picture;
  const planes = picture?.planes ?? [];
  if (stage.children.length !== planes.length) stage.replaceChildren(...planes.map(() => make("canvas")));
  arrange(planes);
  const recent = samples.filter((sample) => sample.time_s > scene.time_s - TRAIL_S);
  planes.forEach((plane, n) => {
    const [pen, width, height] = begin(stage.children[n]);
    const toScreen = projection(plane, width, height);
    const pxPerMm = plane.spacing_mm && width / extentOf(plane)[0];
    pen.imageSmoothingQuality = "medium";
    pen.drawImage(plane.bitmap, 0, 0, width, height);
    if (pxPerMm) drawRulers(pen, width, height, pxPerMm);
    label(pen, captionOf(plane), width - 6, height - 10, INK.dim, "right");
    for (const mark of marks.filter((mark) => mark.position_px)) {
      const colour = mark.state === "tracking" ? colourOf(scene, mark.name) : INK.caution;
      for (const run of runsOf(scene, recent, (sample) => trackedIn(sample, mark.name)?.position_px)) {
        line(pen, run.map(([, position]) => toScreen(position)), `${colour}b0`, 1.5);
      }
      for (const contour of plane.contours_px) {
        const points = [...contour, contour[0]].map((point) => toScreen(point, [0, 1]));
        line(pen, points, colour, 2, mark.state === "tracking" ? [] : [5, 5]);
      }
      const ring = plane.cut_px === null ? ringRadius(width) : 0;
      drawMark(pen, mark, { toScreen, pxPerMm, width, colour, ring, isSelected: mark.name === selected });
    }
    const lost = marks.filter((mark) => !mark.position_px);
    lost.forEach(({ name }, row) => label(pen, `✕ ${name} lost`, 34, height - 28 - 16 * row, INK.fault));
  });
}

const ringRadius = (width) => Math.min(Math.max(width / 32, 13), 26);

const extentOf = (plane) => plane.size_px.map((px, axis) => px * (plane.spacing_mm?.[axis] ?? 1));

/** A pixel's centre is its index, so the image's edge lies at -0.5. */
const projection = (plane, width, height) => (position, axes = plane.axes) => [
  ((position[axes[0]] + 0.5) / plane.size_px[0]) * width,
  ((position[axes[1]] + 0.5) / plane.size_px[1]) * height,
];

/** Give all planes one scale, true to their millimetres, in the grid that makes it largest. */
function arrange(planes) {
  if (!planes.length) return;
  const extents = planes.map(extentOf);
  const [wide, high] = [0, 1].map((axis) => Math.max(...extents.map((extent) => extent[axis])));
  const grids = planes.map((_, n) => {
    const [columns, rows] = [n + 1, Math.ceil(planes.length / (n + 1))];
    const room = (side, count) => (side - GAP_PX * (count + 1)) / count;
    return [Math.min(room(stage.clientWidth, columns) / wide, room(stage.clientHeight, rows) / high), columns];
  });
  const [scale, columns] = grids.sort((a, b) => b[0] - a[0])[0];
  stage.style.gridTemplateColumns = `repeat(${columns}, auto)`;
  extents.forEach((extent, n) => {
    const [width, height] = extent.map((side) => `${Math.max(1, Math.floor(side * scale))}px`);
    Object.assign(stage.children[n].style, { width, height });
  });
}

function captionOf({ axes, cut_px, size_px, spacing_mm }) {
  if (cut_px !== null) return `${"xyz"[axes[0]]}→ ${"xyz"[axes[1]]}↓  ${"xyz"[3 - axes[0] - axes[1]]} slice ${cut_px}`;
  const spacing = spacing_mm?.map((mm) => Number(mm.toPrecision(3))).join("×");
  return `${size_px.join("×")} px, ${spacing ? `${spacing} mm` : "spacing unknown"}`;
}

function drawRulers(pen, width, height, pxPerMm) {
  const stepMm = roundStep(44 / pxPerMm);
  for (let n = 1; (n * stepMm * pxPerMm) / 2 < Math.max(width, height); n++) {
    const at = Math.round((n * stepMm * pxPerMm) / 2) + 0.5;
    const length = n % 2 ? 4 : 8;
    line(pen, [[at, 0], [at, length]], INK.dim);
    line(pen, [[0, at], [length, at]], INK.dim);
    if (n % 2) continue;
    const text = String(Number(((n * stepMm) / 2).toPrecision(6)));
    if (at < width - 14) label(pen, text, at, 17, INK.dim, "center");
    if (at < height - 8) label(pen, text, 11, at, INK.dim);
  }
  label(pen, "mm", 11, 17, INK.dim);
}

function drawMark(pen, mark, { toScreen, pxPerMm, width, colour, ring, isSelected }) {
  const [x, y] = toScreen(mark.position_px);
  const isSure = mark.state === "tracking";
  const circle = (radius) => Array.from({ length: 37 }, (_, n) => [
    x + radius * Math.cos((n * Math.PI) / 18),
    y + radius * Math.sin((n * Math.PI) / 18),
  ]);
  if (ring) line(pen, circle(ring), "#0009", 4);
  if (ring) line(pen, circle(ring), colour, 1.5, isSure ? [] : [4, 4]);
  if (isSelected) line(pen, circle(ring + 8), INK.caution, 2, [2, 3]);
  const [near, far] = ring ? [ring - 3, ring + 5] : [7, 13];
  for (const [dx, dy] of [[1, 0], [-1, 0], [0, 1], [0, -1]]) {
    line(pen, [[x + dx * near, y + dy * near], [x + dx * far, y + dy * far]], colour, 1.5);
  }
  if (mark.bound_mm !== null) {
    line(pen, circle(mark.bound_mm * pxPerMm), colour); // to scale, unlike the ring
    pen.fillStyle = `${colour}70`;
    pen.fill();
  }
  const [px, py] = mark.predicted_px ? toScreen(mark.predicted_px) : [x, y];
  if (Math.hypot(px - x, py - y) > 3) { // any closer, it would hide the bound
    line(pen, [[px - 4, py], [px, py - 4], [px + 4, py], [px, py + 4], [px - 4, py]], "#fff");
  }
  if (!ring) {
    if (!isSure) label(pen, "? uncertain", width - 6, 34, colour, "right");
    return;
  }
  const [sure, unsure] = width < ROOMY_PX ? ["", " ?"] : [` ${bound(mark.bound_mm)} mm`, " ? uncertain"];
  const text = mark.name + (isSure ? sure : unsure);
  pen.font = "600 12px system-ui, sans-serif";
  const half = pen.measureText(text).width / 2 + 4;
  const above = y > ring + 40 ? -1 : 1;
  label(pen, text, Math.max(half, Math.min(x, width - half)), y + above * (ring + 14), colour, "center");
  pen.font = FONT;
}
