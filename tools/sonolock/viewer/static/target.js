// Picking a 3D target. The first click holds the volume, so that all three slices show one instant.

import { FieldError, byId, readNumber } from "./dom.js";
import { parseMessage, preview, send } from "./link.js";
import { showRefusal } from "./refusal.js";
import { decodePicture } from "./stage.js";

let pick = null; // the held volume's slices, and the centre through which they go
let clicks = 0;
let isLearning = false;
let epoch = "";
let redraw;

export const heldPicture = () => pick?.picture;

/** Return the ball to draw. */
export function pickedBall() {
  const radius_mm = Number(byId("radius").value.replace(",", "."));
  return pick && { centre_px: pick.centre_px, radius_mm: radius_mm > 0 ? radius_mm : 0 };
}

export async function pickAt(number, centre_px) {
  if (isLearning) return;
  const mine = ++clicks;
  try {
    const response = await preview("slices", { do: "target", picture: number, centre_px, radius_mm: 0 });
    const picture = await decodePicture(...parseMessage(await response.arrayBuffer()));
    if (mine === clicks) pick = { picture, centre_px };
  } catch (error) {
    showRefusal(error);
  }
  redraw();
}

function letGo() {
  clicks++;
  pick = null;
}

export function setUpPick(onChange) {
  redraw = onChange;
  byId("radius").addEventListener("input", redraw);
  addEventListener("keydown", ({ key }) => key === "Escape" && letGo());
  byId("choosing").addEventListener("submit", async (event) => {
    event.preventDefault();
    if (!pick || isLearning) return;
    isLearning = true;
    redraw();
    const isDone = await send(() => {
      const radius_mm = readNumber(byId("radius"));
      if (radius_mm === null) throw new FieldError(byId("radius"), "type it, in mm");
      return { do: "target", picture: pick.picture.number, centre_px: pick.centre_px, radius_mm };
    });
    isLearning = false;
    if (isDone) letGo();
    redraw();
  });
}

export const pickNote = () => (isLearning ? "Learning the target…" : pick ? "Esc cancels" : "");

export function drawPick({ scene, isLocked }) {
  if (pick && (isLocked || epoch !== scene.epoch)) {
    letGo();
    redraw();
  }
  epoch = scene.epoch;
  byId("ball").hidden = byId("track-target").hidden = !pick;
  byId("track-target").disabled = isLearning;
}
