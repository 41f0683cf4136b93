// Where the picture lies on the screen: fitting, zooming and panning it, and what a press on it means.

import { byId, isTyping } from "./dom.js";

const GAP_PX = 6;
const SLIP_PX = 5; // a press that moves further is a drag
const MOST_ZOOM = 16;
const ZOOM_STEP = 1.5;

const stage = byId("stage");
let zoom = 1;
const centre = [0.5, 0.5, 0.5]; // as shares of each axis; a volume's slices have it in common
let ports = [];
let pointer = null;
let redraw;

const clamp = (value, low, high) => Math.min(Math.max(value, low), high);

/**
 * Give all planes one scale, true to their millimetres, in the grid that makes it largest.
 * Return each one's port: its canvas, and the conversions between its pixels and the canvas's.
 */
export function arrange(planes) {
  if (!planes.length) return (ports = []);
  const extents = planes.map((plane) => plane.size_px.map((px, axis) => px * (plane.spacing_mm?.[axis] ?? 1)));
  const [wide, high] = [0, 1].map((axis) => Math.max(...extents.map((extent) => extent[axis])));
  const room = (side, count) => (side - GAP_PX * (count + 1)) / count;
  const grids = planes.map((_, n) => {
    const cell = [room(stage.clientWidth, n + 1), room(stage.clientHeight, Math.ceil(planes.length / (n + 1)))];
    return { columns: n + 1, cell, scale: Math.min(cell[0] / wide, cell[1] / high) };
  });
  const { columns, cell, scale } = grids.sort((a, b) => b.scale - a.scale)[0];
  stage.style.gridTemplateColumns = `repeat(${columns}, auto)`;
  stage.classList.toggle("zoomed", zoom > 1);
  byId("zoom-out").disabled = byId("zoom-fit").disabled = zoom === 1;
  ports = planes.map((plane, n) => portOf(plane, stage.children[n], extents[n].map((side) => Math.max(1, Math.floor(side * scale * zoom))), cell));
  return ports;
}

function portOf(plane, canvas, whole, cell) {
  const size = zoom > 1 ? cell.map((side) => Math.max(1, Math.floor(side))) : whole;
  const corner = whole.map((side, n) => size[n] / 2 - centre[plane.axes[n]] * side);
  Object.assign(canvas.style, { width: `${size[0]}px`, height: `${size[1]}px` });
  return {
    ...{ plane, canvas, whole, size, corner },
    pxPerMm: plane.spacing_mm && whole[0] / (plane.size_px[0] * plane.spacing_mm[0]),
    // A pixel's centre is its index, so the image's edge lies at -0.5.
    toScreen: (position, axes = plane.axes) => [0, 1].map((n) => ((position[axes[n]] + 0.5) / plane.size_px[n]) * whole[n] + corner[n]),
    toPixel: (place) =>
      place.map((at, n) => Number(clamp(((at - corner[n]) / whole[n]) * plane.size_px[n] - 0.5, 0, plane.size_px[n] - 1).toFixed(1))),
  };
}

/** Return the pixel under the pointer, if that is over this port. */
export function pixelUnderPointer(port) {
  const found = pointer && locate(pointer);
  return found?.port === port && isOnImage(found) ? port.toPixel(found.place) : null;
}

const isOnImage = ({ port: { corner, whole }, place }) => place.every((at, n) => corner[n] <= at && at <= corner[n] + whole[n]);

function locate({ target, clientX, clientY }) {
  const port = ports.find(({ canvas }) => canvas === target);
  const box = port?.canvas.getBoundingClientRect();
  return port && { port, place: [clientX - box.left, clientY - box.top] };
}

/** Scale the picture about a place on a port, and then move it by some screen pixels. */
function transform({ plane, whole, size, corner }, place, factor, by = [0, 0]) {
  const ratio = clamp(zoom * factor, 1, MOST_ZOOM) / zoom;
  zoom = clamp(Number((zoom * factor).toFixed(6)), 1, MOST_ZOOM);
  plane.axes.forEach((axis, n) => {
    centre[axis] = clamp((place[n] - corner[n]) / whole[n] - (place[n] + by[n] - size[n] / 2) / (whole[n] * ratio), 0, 1);
  });
  if (zoom === 1) centre.fill(0.5);
  arrange(ports.map((port) => port.plane)); // the next event may come before the next drawing
  redraw();
}

const zoomBy = (factor) => ports.length && transform(ports[0], ports[0].size.map((side) => side / 2), factor);

/** `onPress` is told of each press, and returns what to do if that ends as a click and not as a drag. */
export function setUpViewport(onChange, onPress) {
  redraw = onChange;
  const zooms = { "zoom-in": ZOOM_STEP, "zoom-out": 1 / ZOOM_STEP, "zoom-fit": 0 };
  for (const [id, factor] of Object.entries(zooms)) byId(id).addEventListener("click", () => zoomBy(factor));
  addEventListener("keydown", (event) => {
    const id = { "+": "zoom-in", "=": "zoom-in", "-": "zoom-out", 0: "zoom-fit" }[event.key];
    if (id && !isTyping(event) && !(event.ctrlKey || event.metaKey || event.altKey)) zoomBy(zooms[id]);
  });
  stage.addEventListener("wheel", (event) => {
    const found = locate(event);
    const pageScrolls = document.documentElement.scrollHeight > innerHeight + 1;
    if (!found || (pageScrolls && !event.ctrlKey)) return;
    event.preventDefault();
    transform(found.port, found.place, ZOOM_STEP ** clamp(-event.deltaY / (event.deltaMode ? 3 : 100), -1, 1));
  });

  let press = null;
  stage.addEventListener("contextmenu", (event) => event.preventDefault());
  stage.addEventListener("pointerdown", (event) => {
    const found = locate(event);
    if (!found) return;
    event.target.setPointerCapture(event.pointerId);
    press = { from: [event.clientX, event.clientY], click: isOnImage(found) ? onPress(found, event) : null };
  });
  stage.addEventListener("pointermove", (event) => {
    pointer = event;
    redraw();
    const found = press && locate(event);
    if (!found) return;
    const by = [event.clientX - press.from[0], event.clientY - press.from[1]];
    if (press.click && Math.hypot(...by) < SLIP_PX) return;
    press = { from: [event.clientX, event.clientY] };
    transform(found.port, found.place, 1, by);
  });
  stage.addEventListener("pointerup", () => press?.click?.());
  stage.addEventListener("lostpointercapture", () => (press = null));
  stage.addEventListener("pointerleave", () => (pointer = null));
}
