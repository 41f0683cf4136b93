// The image, or a volume's three slices, with its rulers and all that is drawn over it.

import { INK, begin, circle, label, line, roundStep, ticks } from "./canvas.js";
import { byId, make } from "./dom.js";
import { drawGuidance } from "./guidance.js";
import { drawMarks } from "./marks.js";
import { arrange, pixelUnderPointer } from "./viewport.js";

const stage = byId("stage");

/** Give each plane of a picture its bitmap. */
export async function decodePicture(picture, jpegs) {
  let start = 0;
  const blobs = picture.planes.map((plane) => new Blob([jpegs.subarray(start, (start += plane.jpeg))]));
  const bitmaps = await Promise.all(blobs.map((blob) => createImageBitmap(blob)));
  bitmaps.forEach((bitmap, n) => (picture.planes[n].bitmap = bitmap));
  return picture;
}

export function drawStage(view) {
  const { scene, picture, layout, ball } = view;
  const planes = picture?.planes ?? [];
  if (stage.children.length !== planes.length) stage.replaceChildren(...planes.map(() => make("canvas")));
  for (const port of arrange(planes)) {
    const [pen, width, height] = begin(port.canvas);
    pen.imageSmoothingQuality = "medium";
    for (const image of [port.plane.bitmap, layout].filter(Boolean)) pen.drawImage(image, ...port.corner, ...port.whole);
    if (port.pxPerMm) drawRulers(pen, port);
    label(pen, captionOf(port), width - 6, height - 10, INK.dim, "right");
    for (const box of view.canEdit ? scene.regions_px : []) drawRegion(pen, port, box);
    if (ball) drawBall(pen, port, ball);
    else if (view.isCurrent && scene.guidance) drawGuidance(pen, port, scene.guidance);
    drawMarks(pen, port, view);
  }
}

function captionOf(port) {
  const { axes, cut_px, size_px, spacing_mm } = port.plane;
  if (cut_px !== null) return `${"xyz"[axes[0]]}→ ${"xyz"[axes[1]]}↓  ${"xyz"[3 - axes[0] - axes[1]]} slice ${cut_px}`;
  const pixel = pixelUnderPointer(port);
  if (pixel) return `pixel ${pixel.map((px) => px.toFixed(1)).join(", ")}`;
  const spacing = spacing_mm?.map((mm) => Number(mm.toPrecision(3))).join("×");
  return `${size_px.join("×")} px, ${spacing ? `${spacing} mm` : "spacing unknown"}`;
}

function drawRulers(pen, { size, whole, corner, pxPerMm }) {
  const halfStepMm = roundStep(44 / pxPerMm) / 2;
  const halfStep = halfStepMm * pxPerMm;
  for (const axis of [0, 1]) {
    const turned = (along, across) => (axis ? [across, along] : [along, across]);
    const end = Math.min(size[axis] - corner[axis], whole[axis]);
    for (let n = Math.max(Math.floor(-corner[axis] / halfStep), 0) + 1; n * halfStep < end; n++) {
      const at = Math.round(n * halfStep + corner[axis]) + 0.5;
      line(pen, [turned(at, 0), turned(at, n % 2 ? 4 : 8)], INK.dim);
      if (n % 2 || at < 40 || at > size[axis] - 14) continue;
      label(pen, String(Number((n * halfStepMm).toPrecision(6))), ...turned(at, axis ? 11 : 17), INK.dim, axis ? "left" : "center");
    }
  }
  label(pen, "mm", 11, 17, INK.dim);
}

function drawRegion(pen, { toScreen }, [left, top, right, bottom]) {
  const corners = [[left, top], [right, top], [right, bottom], [left, bottom], [left, top]];
  line(pen, corners.map((corner) => toScreen(corner)), INK.dim, 1, [5, 4]);
}

function drawBall(pen, { toScreen, pxPerMm }, { centre_px, radius_mm }) {
  ticks(pen, toScreen(centre_px), 3, 10, INK.caution);
  line(pen, circle(toScreen(centre_px), radius_mm * pxPerMm), INK.caution, 2, [6, 4]);
}
