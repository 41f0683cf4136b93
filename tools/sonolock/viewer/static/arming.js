// Arm and Disarm. Arm accepts only what the user has had time to see.

import { forgetChanges, sinceChangeMs } from "./changes.js";
import { byId, setText, setTextOrHide } from "./dom.js";
import { disarmingOf } from "./holds.js";
import { send } from "./link.js";
import { hasDraft } from "./window.js";

// A hand that is already on its way cannot stop for an edit that has only just appeared.
const NOTICE_MS = 2000;

let offered = null; // the epoch and revision on the screen, while Arm can be pressed
let pressed; // what was offered when the press began, until it ends

export function setUpArming(redraw) {
  const arm = byId("arm");
  addEventListener("pointerdown", ({ target }) => (pressed = target === arm ? offered : undefined), true);
  arm.addEventListener("keydown", ({ key, repeat }) => {
    if ([" ", "Enter"].includes(key) && !repeat) pressed = offered;
  });
  // A press that slides off the button, or loses the focus, ends with no click.
  const release = () => setTimeout(() => (pressed = undefined));
  addEventListener("pointerup", ({ target }) => target !== arm && release());
  addEventListener("pointercancel", release);
  arm.addEventListener("blur", () => arm.matches(":active") || release());
  arm.addEventListener("click", async () => {
    const quoted = pressed === undefined ? offered : pressed;
    pressed = undefined;
    if (quoted && (await send({ do: "arm", ...quoted }))) forgetChanges();
    redraw();
  });
  byId("disarm").addEventListener("click", () => send({ do: "disarm" }));
}

export function drawArming({ scene, isCurrent, isKnown, canEdit }) {
  const isSetUp = canEdit && isCurrent && scene.window && scene.has_reference && !hasDraft();
  const isFresh = sinceChangeMs() < NOTICE_MS;
  offered = isSetUp && !isFresh ? { epoch: scene.epoch, revision: scene.revision } : null;
  // A press that an edit has overtaken goes on, so that the server's refusal explains it.
  byId("arm").disabled = !(offered || (isSetUp && pressed));
  setText(byId("armed"), !isKnown ? "? Unknown" : scene.armed ? "● Armed" : `○ ${disarmingOf(scene)}`);
  byId("armed").classList.toggle("long", byId("armed").textContent.length > 30);
  const jump = scene.jump_mm >= 0.05 ? `⚠ An edit moved a point by ${scene.jump_mm.toFixed(1)} mm` : "";
  setTextOrHide(byId("jump"), jump);
}
