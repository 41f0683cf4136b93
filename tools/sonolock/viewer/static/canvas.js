// What the image and the charts share.

export const INK = { text: "#e2e9f0", dim: "#93a1b1", grid: "#222c38", accent: "#5fd4ff", caution: "#ffc53d", fault: "#ff7b7b" };
export const FONT = "11px ui-monospace, Consolas, 'DejaVu Sans Mono', monospace";
// Green, amber and red are kept for the gate and for states.
const COLOURS = ["#5fd4ff", "#ff9de6", "#f4f1d0", "#a9a4ff", "#6ff0dc", "#ffb98a"];

export const colourOf = (scene, name) =>
  COLOURS[Math.max(0, scene.names.indexOf(name)) % COLOURS.length];

/** Clear a canvas, and return a context that counts in CSS pixels, with the size in those. */
export function begin(canvas) {
  const [width, height] = [canvas.clientWidth, canvas.clientHeight];
  const [across, down] = [width, height].map((side) => Math.round(side * devicePixelRatio));
  if (canvas.width !== across || canvas.height !== down) [canvas.width, canvas.height] = [across, down];
  const pen = canvas.getContext("2d");
  pen.reset();
  pen.scale(devicePixelRatio, devicePixelRatio);
  Object.assign(pen, { font: FONT, textBaseline: "middle", lineJoin: "round" });
  return [pen, width, height];
}

export function line(pen, points, colour, width = 1, dash = []) {
  pen.beginPath();
  for (const [x, y] of points) pen.lineTo(x, y);
  Object.assign(pen, { strokeStyle: colour, lineWidth: width });
  pen.setLineDash(dash);
  pen.stroke();
  pen.setLineDash([]);
}

export const circle = ([x, y], radius) =>
  Array.from({ length: 49 }, (_, n) => [x + radius * Math.cos((n * Math.PI) / 24), y + radius * Math.sin((n * Math.PI) / 24)]);

/** Four ticks that point at a place, between two distances from it. */
export function ticks(pen, [x, y], near, far, colour) {
  for (const [dx, dy] of [[1, 0], [-1, 0], [0, 1], [0, -1]]) {
    line(pen, [[x + dx * near, y + dy * near], [x + dx * far, y + dy * far]], colour, 1.5);
  }
}

/** Text with a dark rim, which stays legible on speckle. */
export function label(pen, text, x, y, colour, align = "left") {
  Object.assign(pen, { textAlign: align, fillStyle: colour, strokeStyle: "#000c", lineWidth: 3 });
  pen.strokeText(text, x, y);
  pen.fillText(text, x, y);
}

/** The smallest 1, 2 or 5 times a power of ten that is at least `least`. */
export function roundStep(least) {
  const power = 10 ** Math.floor(Math.log10(least));
  return [1, 2, 5, 10].map((factor) => factor * power).find((step) => step >= least);
}

/** Split the history into unbroken runs of [time, value]. No line bridges a gap. */
export function runsOf(scene, samples, valueOf) {
  const longestGapS = Math.max(3 * scene.period_s, 0.5);
  const runs = [];
  let run = null;
  for (const sample of samples) {
    const value = valueOf(sample) ?? null;
    if (value === null || (run && sample.time_s - run.at(-1)[0] > longestGapS)) run = null;
    if (value === null) continue;
    if (!run) runs.push((run = []));
    run.push([sample.time_s, value]);
  }
  return runs;
}

export const pointOf = (sample, name) => sample.points.find((point) => point.name === name);

export function trackedIn(sample, name) {
  const point = pointOf(sample, name);
  return point?.state === "tracking" ? point : null;
}
