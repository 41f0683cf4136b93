// Displacement against the window, the gate's past, APCE and latency.

import { INK, begin, colourOf, pointOf, runsOf, trackedIn } from "./canvas.js";
import { byId, make, setText } from "./dom.js";
import { heldRange, noteScale } from "./dragging.js";
import { plot, timeScale } from "./plot.js";
import { draftLimits } from "./window.js";
import { axisNames, bound, signed } from "./words.js";

const DASHES = [[], [6, 3], [2, 2], [8, 3, 2, 3]];
const LATENCY = {
  live: "Latency is the image's age on reaching the viewer",
  recording: "Latency is the image's age when the server answered",
  file: "Latency is the time spent tracking the frame",
  offline: "An offline session has no latency",
};

export function drawCharts(view) {
  drawMotion(view);
  drawStrip(view);
  drawHealth(view);
}

function drawMotion({ scene, samples, axes, isCurrent, canEdit }) {
  const charts = byId("axes");
  if (charts.children.length !== axes) charts.replaceChildren(...Array.from({ length: axes }, newChart));
  const canDrag = canEdit && scene.has_reference && samples.length > 0;
  charts.classList.toggle("editable", canDrag);
  const note = scene.has_reference
    ? `Target with its 95% bound, in ${scene.in_room ? "room (IEC 61217)" : "image"} axes`
    : "No reference: each landmark about its own mean";
  setText(byId("motion-note"), note);
  [...charts.children].forEach((chart, axis) => {
    // Without a reference the traces have no common zero, so the window would mislead.
    const window = scene.has_reference && scene.window;
    const limits = window ? [window.low_mm[axis] ?? null, window.high_mm[axis] ?? null] : [];
    const series = scene.has_reference
      ? [{ runs: runsOf(scene, samples, ({ target }) => valueOn(target, axis)), colour: INK.text }]
      : perLandmark(scene, (name) =>
          centred(runsOf(scene, samples, (sample) => trackedIn(sample, name)?.position_mm[axis])),
        ).map((each) => ({ ...each, name: "" }));
    const options = { least: [-2, 2], limits, hasTimes: axis === axes - 1, range: heldRange(axis) };
    const scale = plot(chart.lastChild, scene, series, { ...options, drafts: canDrag ? draftLimits(axis) : [] });
    noteScale(axis, canDrag ? scale : null);

    const now = isCurrent && valueOn(scene.target, axis);
    const isOutside = Boolean(now) && (now[0] - now[1] < (limits[0] ?? -Infinity) || now[0] + now[1] > (limits[1] ?? Infinity));
    const [name, value, unit] = chart.firstChild.children;
    setText(name, `${axisNames(scene)[axis]}${scene.in_room || axes > 2 ? "" : [", across", ", depth"][axis]}, mm`);
    setText(value, now ? signed(now[0]) : "—");
    setText(unit, now ? `${bound(now[1])}${isOutside ? " outside" : ""}` : "\u00a0");
    chart.classList.toggle("outside", isOutside);
  });
}

const newChart = () =>
  make("div", { className: "chart" }, make("p", {}, make("span"), make("output"), make("small")), make("canvas"));

const valueOn = (target, axis) => (target && axis < target.mm.length ? [target.mm[axis], target.bound_mm] : null);

const perLandmark = (scene, runsFor) =>
  scene.names.map((name, n) => ({
    name,
    runs: runsFor(name),
    colour: colourOf(scene, name),
    dash: DASHES[n % DASHES.length],
  }));

function centred(runs) {
  const points = runs.flat();
  const mean = points.reduce((sum, [, value]) => sum + value, 0) / points.length;
  return runs.map((run) => run.map(([time_s, value]) => [time_s, value - mean]));
}

/** A bar for as long as the gate was open. It is green only in a live session. */
function drawStrip({ scene, samples }) {
  const strip = byId("strip");
  strip.hidden = scene.mode === "file" || scene.mode === "offline";
  if (strip.hidden) return;
  const [pen, width] = begin(strip.querySelector("canvas"));
  const toX = timeScale(scene, width);
  const start_s = scene.time_s - scene.span_s;
  pen.fillStyle = "#435162";
  pen.fillRect(toX(start_s), 10, toX(scene.time_s) - toX(start_s), 1);
  pen.fillStyle = scene.mode === "live" ? "#35e07c" : "#9fb0e8";
  for (const run of runsOf(scene, samples, (sample) => sample.allowed || null)) {
    const [from, to] = [run[0], run.at(-1)].map(([time_s]) => toX(Math.max(time_s, start_s)));
    pen.fillRect(from, 5, Math.max(to - from, 1), 11);
  }
}

function drawHealth({ scene, samples, marks, isCurrent }) {
  const show = (id, series, options, text) => {
    plot(byId(id).querySelector("canvas"), scene, series, options);
    setText(byId(id).querySelector("output"), (isCurrent && text) || "—");
  };
  const apces = marks.map((mark) => mark.apce).filter((apce) => apce !== null);
  const series = perLandmark(scene, (name) => runsOf(scene, samples, (sample) => pointOf(sample, name)?.apce));
  byId("apce").hidden = scene.isVolume;
  show("apce", series, { least: [0, 20] }, apces.length && Math.min(...apces).toFixed(0));

  const runs = runsOf(scene, samples, ({ latency_s }) => latency_s && latency_s * 1000);
  const latest = samples.at(-1)?.latency_s;
  const options = { least: [0, scene.mode === "file" ? 2 : 10], hasTimes: true };
  show("latency", [{ runs, colour: INK.text }], options, latest && (latest * 1000).toFixed(1));
  const dropped = scene.dropped ? ` · ${scene.dropped} dropped` : "";
  setText(byId("health-note"), LATENCY[scene.mode] + dropped);
}
