// The window, the reference and arming.

import { byId, make, readNumber, setText, setTextOrHide } from "./dom.js";
import { send } from "./link.js";
import { axisNames } from "./words.js";

const limits = byId("limits");
let inForce = ""; // the window that the fields were filled from
let reviewed = null; // the epoch and revision on the screen; Arm is refused if they have changed

export function setUpGate(redraw) {
  const onSubmit = (id, read, done) =>
    byId(id).addEventListener("submit", async (event) => {
      event.preventDefault();
      if (await send(read)) done?.();
      redraw();
    });
  const side = (n) => [...limits.children].map((row) => readNumber(row.querySelectorAll("input")[n]));
  onSubmit("window", () => ({ do: "window", low_mm: side(0), high_mm: side(1) }), () => (inForce = ""));
  onSubmit("zero", () => ({ do: "zero", duration_s: readNumber(byId("duration")) ?? 0 }));
  limits.addEventListener("input", redraw);
  addEventListener("keydown", ({ key }) => {
    if (key !== "Escape") return;
    byId("window").reset();
    redraw();
  });
  // Arm quotes what was on the screen when the press began, not an edit that came before its release.
  let pressed = null;
  for (const type of ["pointerdown", "keydown"]) {
    byId("arm").addEventListener(type, ({ repeat }) => (pressed = repeat ? pressed : reviewed));
  }
  byId("arm").addEventListener("click", () => {
    send({ do: "arm", ...(pressed ?? reviewed) });
    pressed = null;
  });
  byId("disarm").addEventListener("click", () => send({ do: "disarm" }));
}

export function drawGate({ scene, axes, isCurrent, isKnown, canEdit }) {
  const key = JSON.stringify([scene.window, axes, scene.in_room]);
  if (key !== inForce) {
    inForce = key;
    limits.replaceChildren(...Array.from({ length: axes }, (_, axis) => newLimits(scene, axis)));
  }
  if (scene.armed) byId("window").reset(); // an armed session shows no limits but its own
  const isDraft = [...limits.querySelectorAll("input")].some((input) => input.value !== input.defaultValue);
  for (const control of [...byId("window").elements, ...byId("zero").elements]) control.disabled = !canEdit;
  byId("set-window").classList.toggle("due", isDraft);
  setText(byId("reference"), scene.has_reference ? "✓ Set" : "Not set");

  const isLive = scene.mode === "live";
  const isReady = scene.window && scene.has_reference && isCurrent && !isDraft;
  reviewed = { epoch: scene.epoch, revision: scene.revision };
  byId("arming").hidden = !isLive;
  byId("arm").disabled = !canEdit || !isReady;
  setText(byId("armed"), !isKnown ? "? Unknown" : scene.armed ? "● Armed" : "○ Disarmed");
  const jump = scene.jump_mm >= 0.05 ? `⚠ An edit moved a point by ${scene.jump_mm.toFixed(1)} mm` : "";
  setTextOrHide(byId("jump"), jump);
  setText(byId("gate-note"), isDraft ? "These limits are not in force yet. Esc undoes them." : noteOf(scene));
  byId("gate-note").classList.toggle("caution", isDraft);
  for (const part of [byId("set-window"), byId("zero")]) part.hidden = scene.mode === "recording";
}

function noteOf(scene) {
  if (scene.mode === "recording") return "The window that was in force then";
  if (scene.mode !== "live") return "A rehearsal: only a live session can be armed";
  const duty = scene.armed_s ? ` · duty cycle ${Math.round((100 * scene.beam_on_s) / scene.armed_s)}%` : "";
  return `Revision ${scene.revision}${duty}`;
}

function newLimits(scene, axis) {
  const name = axisNames(scene)[axis];
  const field = (side) =>
    make("input", {
      defaultValue: String(scene.window?.[`${side}_mm`][axis] ?? ""),
      placeholder: "open",
      ariaLabel: `${name} ${side} limit`,
      autocomplete: "off",
    });
  return make("div", {}, make("b", {}, name), field("low"), "to", field("high"));
}
