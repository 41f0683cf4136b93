// Dragging the window on the displacement charts. It only fills in the fields; Set window applies them.

import { byId } from "./dom.js";
import { draftLimits, setDraftLimits } from "./window.js";

const GRIP_PX = 8;
const SLIP_PX = 3; // a press that moves less is no drag
const STEP_MM = 0.1;

const scales = [];
let drag = null;

/** Tell how an axis's chart is scaled, or null if it cannot be dragged. */
export const noteScale = (axis, scale) => (scales[axis] = scale);

/** A chart must not change its scale under the pointer. */
export const heldRange = (axis) => (drag?.axis === axis ? drag.scale.range : undefined);

export function setUpDragging() {
  const charts = byId("axes");
  charts.addEventListener("pointerdown", ({ target, button, pointerId, offsetY, clientY }) => {
    const axis = [...charts.children].findIndex((chart) => chart.lastChild === target);
    if (button || !scales[axis]) return;
    target.setPointerCapture(pointerId);
    drag = { axis, scale: scales[axis], offsetY, clientY, limitsAt: gripAt(offsetY, scales[axis], draftLimits(axis)) };
  });
  charts.addEventListener("pointermove", ({ clientY }) => {
    if (!drag || !scales[drag.axis]) return;
    drag.hasMoved ||= Math.abs(clientY - drag.clientY) >= SLIP_PX;
    const rounded = (mm) => (mm === null ? null : Number(mm.toFixed(1)));
    if (drag.hasMoved) setDraftLimits(drag.axis, drag.limitsAt(drag.scale.toValue(drag.offsetY + clientY - drag.clientY)).map(rounded));
  });
  charts.addEventListener("lostpointercapture", () => (drag = null));
}

/** Return the limits as a function of the pointer's value: one moved, both moved, or both drawn anew. */
function gripAt(y, { toY, toValue }, [low, high]) {
  const [toLow, toHigh] = [low, high].map((mm) => (mm === null ? Infinity : Math.abs(toY(mm) - y)));
  const start = toValue(y);
  if (toLow <= Math.min(toHigh, GRIP_PX)) return (mm) => [Math.min(low + mm - start, (high ?? Infinity) - STEP_MM), high];
  if (toHigh <= GRIP_PX) return (mm) => [low, Math.max(high + mm - start, (low ?? -Infinity) + STEP_MM)];
  if (low !== null && high !== null && low < start && start < high) {
    return (mm) => [low, high].map((limit) => limit + Number((mm - start).toFixed(1)));
  }
  return (mm) => [Math.min(start, mm), Math.max(start, mm, Math.min(start, mm) + STEP_MM)];
}
