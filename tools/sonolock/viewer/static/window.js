// The window's limits: those in force, those being typed or dragged, and the duty cycle they give.

import { isChanged, limitOf, notePassedOn } from "./changes.js";
import { byId, make, readNumber, setText } from "./dom.js";
import { preview, send } from "./link.js";
import { axisNames } from "./words.js";

const SIDES = ["low", "high"];
const DUTY_EVERY_MS = 1000;

const limits = byId("limits");
const drafts = new Map(); // what the user has put into each field, which nothing else overwrites
let labels = "";
let duty = { asked: "", at: -Infinity, isWaiting: false, answer: null };
let redraw;

const fields = () => [...limits.querySelectorAll("input")];
const fieldOf = (side, axis) => byId(`${side}-${axis}`);

export const hasDraft = () => fields().some(isDraft);

function isDraft(input) {
  return readOrNaN(input) !== (input.defaultValue === "" ? null : Number(input.defaultValue));
}

function readOrNaN(input) {
  try {
    return readNumber(input);
  } catch {
    return NaN;
  }
}

/** Return an axis's limits as the fields have them. One that is open or mistyped is null. */
export const draftLimits = (axis) => SIDES.map((side) => readOrNaN(fieldOf(side, axis))).map((mm) => (Number.isNaN(mm) ? null : mm));

export function setDraftLimits(axis, limitsMm) {
  SIDES.forEach((side, n) => {
    const input = fieldOf(side, axis);
    drafts.set(input.id, (input.value = String(limitsMm[n] ?? "")));
  });
  redraw();
}

function readWindow() {
  const [low_mm, high_mm] = SIDES.map((side) => [...limits.children].map((_, axis) => readNumber(fieldOf(side, axis))));
  return { do: "window", low_mm, high_mm };
}

export function setUpWindow(onChange) {
  redraw = onChange;
  byId("window").addEventListener("submit", (event) => {
    event.preventDefault();
    notePassedOn([...limits.querySelectorAll(".changed:not(.draft)")].map(({ id }) => id));
    send(readWindow);
  });
  limits.addEventListener("input", ({ target }) => {
    drafts.set(target.id, target.value);
    redraw();
  });
  addEventListener("keydown", ({ key }) => {
    if (key !== "Escape") return;
    drafts.clear();
    byId("window").reset();
    redraw();
  });
}

export function drawWindow(view) {
  const { scene, axes, canEdit, isLocked } = view;
  const names = axisNames(scene).slice(0, axes);
  if (labels !== names + scene.session_id) {
    labels = names + scene.session_id;
    drafts.clear();
    limits.replaceChildren(...[...names].map(newLimits));
  }
  for (let axis = 0; axis < axes; axis++) {
    for (const side of SIDES) fill(fieldOf(side, axis), String(limitOf(scene.window, side, axis) ?? ""), isChanged(side, axis), isLocked);
  }
  byId("set-window").disabled = !canEdit;
  byId("set-window").hidden = scene.mode === "recording";
  byId("set-window").classList.toggle("due", hasDraft());
  drawDuty(view);
}

function fill(input, inForce, isMarked, isLocked) {
  const hasFocus = input === document.activeElement;
  // The user is about to type over what is in a field that has the cursor.
  if (hasFocus && inForce !== input.defaultValue && !drafts.has(input.id)) drafts.set(input.id, input.value);
  // An armed session shows only the limits in force. The drafts wait.
  const text = (isLocked ? null : drafts.get(input.id)) ?? inForce;
  input.defaultValue = inForce;
  if (input.value !== text) input.value = text;
  if (!isLocked && !hasFocus && !isDraft(input)) drafts.delete(input.id);
  input.disabled = isLocked;
  input.classList.toggle("draft", isDraft(input));
  input.classList.toggle("changed", isMarked);
}

function drawDuty(view) {
  const { scene, canEdit } = view;
  const isOpen = fields().every((input) => readOrNaN(input) === null);
  let text = "";
  if (canEdit && !scene.has_reference) text = "Zero first, to drag it on a chart";
  else if (canEdit && isOpen) text = "Drag on a chart, or type";
  else if (canEdit) {
    askForDuty(view);
    const { share, over_s } = duty.answer ?? {};
    const expected = `${scene.breath_hold ? "at most " : ""}${Math.round(100 * share)}%`;
    if (duty.answer) text = over_s ? `Expected duty cycle ${expected}, from the last ${Math.round(over_s)}\u00a0s` : "The duty cycle needs a breath";
  } else if (scene.armed && scene.armed_s) text = `Duty cycle ${Math.round((100 * scene.beam_on_s) / scene.armed_s)}% while armed`;
  setText(byId("duty"), text);
}

/** One question is on its way at a time: at once for new limits, and now and then as time passes. */
async function askForDuty({ scene }) {
  const asked = JSON.stringify([fields().map(({ value }) => value), scene.revision]);
  if (duty.isWaiting || (asked === duty.asked && performance.now() < duty.at + DUTY_EVERY_MS)) return;
  duty = { ...duty, asked, at: performance.now(), isWaiting: true };
  try {
    duty.answer = await (await preview("duty", readWindow())).json();
  } catch {
    duty.answer = null; // These limits are no window. Setting them says why.
  }
  duty.isWaiting = false;
  redraw();
}

function newLimits(name, axis) {
  const field = (side) =>
    make("input", { id: `${side}-${axis}`, placeholder: "open", ariaLabel: `${name} ${side} limit`, autocomplete: "off" });
  return make("div", {}, make("b", {}, name), field("low"), "to", field("high"));
}
