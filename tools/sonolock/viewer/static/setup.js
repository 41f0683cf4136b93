// The set-up as a path of steps: which are done, and which is next.

import { drawArming, setUpArming } from "./arming.js";
import { drawChanges, setUpChanges } from "./changes.js";
import { byId, readNumber, setText } from "./dom.js";
import { setUpDragging } from "./dragging.js";
import { send } from "./link.js";
import { drawSuggestions, setUpSuggestions, surveyNote } from "./suggestions.js";
import { drawPick, pickNote, setUpPick } from "./target.js";
import { drawWindow, hasDraft, setUpWindow } from "./window.js";

export function setUpSteps(redraw) {
  for (const setUp of [setUpSuggestions, setUpPick, setUpChanges, setUpWindow, setUpDragging, setUpArming]) setUp(redraw);
  byId("zero").addEventListener("submit", (event) => {
    event.preventDefault();
    send(() => ({ do: "zero", duration_s: readNumber(byId("duration")) ?? 0 }));
  });
}

export function drawSteps(view) {
  const { scene, canEdit, isKnown } = view;
  for (const draw of [drawSuggestions, drawPick, drawChanges, drawWindow, drawArming]) draw(view);
  const has = (...codes) => codes.some((code) => scene.reasons.includes(code));
  const done = {
    landmarks: scene.names.length > 0 && !has("unfit_landmark", "awaiting_motion", "geometry_changed"),
    reference: scene.has_reference && !has("view_unmatched", "scene_changed"),
    window: Boolean(scene.window) && !has("no_window", "unobserved_axis") && !hasDraft(),
    arming: scene.armed || scene.mode !== "live",
  };
  const next = canEdit && Object.keys(done).find((step) => !done[step]);
  for (const [step, isDone] of Object.entries(done)) {
    const row = byId(`step-${step}`);
    row.classList.toggle("done", isDone && isKnown);
    row.classList.toggle("next", step === next);
    row.ariaCurrent = step === next ? "step" : null;
  }
  byId("step-arming").hidden = scene.mode !== "live";
  for (const step of ["landmarks", "reference"]) byId(`step-${step}`).hidden = scene.mode === "recording";

  setText(byId("step-landmarks").firstElementChild, scene.isVolume ? "Target" : "Landmarks");
  setText(byId("chosen"), pickNote(view) || surveyNote(view) || landmarksNote(view, has));
  byId("duration").disabled = view.isLocked;
  byId("zero-here").disabled = !canEdit;
  setText(byId("reference"), !scene.has_reference ? "Not set" : done.reference ? "✓ Set" : "Of another view");
  setText(byId("gate-note"), hasDraft() ? "These limits are not in force yet. Esc undoes them." : noteOf(scene));
  byId("gate-note").classList.toggle("caution", hasDraft());
}

function landmarksNote({ scene, marks, isCurrent }, has) {
  if (!scene.names.length) return "None yet";
  if (!isCurrent) return "No fresh image";
  if (has("awaiting_motion")) return "Waiting for a breath";
  const tracked = marks.filter((mark) => mark.state === "tracking" && !mark.warnings.length).length;
  return scene.isVolume ? (tracked ? "Tracked" : "Not tracked") : `${tracked} of ${scene.names.length} good`;
}

function noteOf(scene) {
  if (scene.mode === "recording") return "The window that was in force then";
  if (scene.mode !== "live") return "A rehearsal: only a live session can be armed";
  return scene.session_id ? `Revision ${scene.revision}` : "";
}
