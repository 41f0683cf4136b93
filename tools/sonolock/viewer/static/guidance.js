// How to move the probe until today's view is the plan's.

import { FONT, INK, circle, label, line, ticks } from "./canvas.js";
import { byId, setTextOrHide } from "./dom.js";

const LEAST_MM = 0.5; // smaller parts of a move are not worth a hand's while
const LEAST_DEG = 1;
const WAYS = [["left", "right"], ["up", "deeper"]];

export function drawGuidanceWords({ scene, isCurrent }) {
  const guidance = isCurrent && scene.guidance;
  setTextOrHide(byId("from-plan"), guidance ? [adviceOf(guidance), ...guidance.lines].join("\n") : "");
  byId("from-plan").classList.toggle("matched", Boolean(guidance?.is_matched));
}

function adviceOf({ shift_mm, turn_deg, is_same_phase, needs_move, is_matched }) {
  if (is_matched) return "✓ The view matches the plan's";
  if (!needs_move) return "Hold the probe still for two breaths, while the view is measured";
  const isFlat = shift_mm.length === 2;
  const way = (mm, axis) => (isFlat ? WAYS[axis][Number(mm > 0)] : `along ${mm > 0 ? "+" : "−"}${"xyz"[axis]}`);
  const sense = (deg, axis) => (isFlat ? (deg > 0 ? "clockwise" : "anticlockwise") : `about ${deg > 0 ? "+" : "−"}${"xyz"[axis]}`);
  const parts = (values, least, unit, words) =>
    values.flatMap((value, axis) => (Math.abs(value) < least ? [] : `${Math.abs(value).toFixed(0)}${unit} ${words(value, axis)}`));
  const [shift, turn] = [parts(shift_mm, LEAST_MM, " mm", way), parts(turn_deg, LEAST_DEG, "°", sense)].map((words) => words.join(", "));
  // The rotation is about the anatomy, so it carries the probe sideways as well as tilting it.
  const moves = [shift && `move it ${is_same_phase ? "" : "roughly "}${shift}`, turn && `swing it ${turn} round the cross`].filter(Boolean);
  return `Probe: ${[...moves, "then hold it still"].join(", ")}`;
}

/** The anatomy's middle is a cross, and its planned place a square. The arrow is the probe's move. */
export function drawGuidance(pen, { plane, toScreen, size, pxPerMm }, { today_px, planned_px, turn_deg, needs_move, is_matched }) {
  const [today, [x, y]] = [toScreen(today_px), toScreen(planned_px)];
  const colour = is_matched ? INK.text : INK.caution;
  const rimmed = (points, width, dash) => {
    line(pen, points, "#000a", width + 2);
    line(pen, points, colour, width, dash);
  };
  rimmed([[x - 8, y - 8], [x + 8, y - 8], [x + 8, y + 8], [x - 8, y + 8], [x - 8, y - 8]], 1.5);
  ticks(pen, today, 0, 6, colour);
  if (!needs_move) return;
  rimmed([today, [x, y]], 1, [3, 3]);
  label(pen, "plan", x, y + 18, colour, "center");

  // The probe is at the top of a 2D image, and moves the other way than the anatomy must.
  const move = [today[0] - x, today[1] - y];
  const from = [size[0] / 2, 44 + Math.max(-move[1], 0)];
  pen.font = "600 12px system-ui, sans-serif";
  if (Math.hypot(...move) >= LEAST_MM * pxPerMm) {
    const longer = Math.max(1, 24 / Math.hypot(...move));
    arrow([from, from.map((at, n) => at + move[n] * longer)], rimmed);
    label(pen, "probe", from[0] + (move[0] > 0 ? -26 : 26), from[1], colour, move[0] > 0 ? "right" : "left");
  }
  if (plane.cut_px === null && Math.abs(turn_deg[0]) >= LEAST_DEG) {
    const arc = circle(from, 18).slice(26, 47);
    arrow(turn_deg[0] > 0 ? arc : arc.reverse(), rimmed);
  }
  pen.font = FONT;
}

function arrow(points, draw) {
  const [[fromX, fromY], [x, y]] = points.slice(-2);
  const angle = Math.atan2(y - fromY, x - fromX);
  const barb = (turn) => [x - 9 * Math.cos(angle + turn), y - 9 * Math.sin(angle + turn)];
  draw(points, 3);
  draw([barb(0.5), [x, y], barb(-0.5)], 3);
}
