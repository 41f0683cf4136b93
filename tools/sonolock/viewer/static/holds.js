// Why the beam is held, and what to do next.

import { PAGE } from "./link.js";
import { REASONS } from "./words.js";

// In the order in which they are to be dealt with: a cause comes before what follows from it.
const NEXT = {
  shutdown: "start the feeder again, or choose another session",
  disconnected: "check the network, and that “sonolock serve” is running. This page reconnects by itself",
  silence: "check that the scanner is imaging and that its feeder is running",
  bad_frame: "check the feeder's image format",
  tracker_fault: "look at the server's log; if the fault has passed, arm again",
  time_went_back: "check the feeder's clock and capture times",
  time_leapt_ahead: "check the feeder's clock and capture times",
  stale_frame: "check the network, and the load on the feeder's and the server's computers",
  frozen_image: "return the scanner to live imaging",
  looped_image: "stop the cine loop, and return the scanner to live imaging",
  averaged_image: "turn the scanner's frame averaging down again",
  pose_missing: "check that the probe's marker is in view of its tracker",
  pose_stale: "check the probe's tracker and its connection",
  calibration_void: "set the scanner's depth and zoom as they were calibrated, or give the feeder a new calibration",
  geometry_changed: "re-seed or remove each landmark, then zero again",
  scene_changed: "put the probe and the zoom back as they were, or set up and zero again",
  no_landmarks: "accept a suggested landmark, or click a vessel",
  unfit_landmark: "see its warning, and move it to a vessel or clear the calipers from it",
  view_unmatched: "move the probe as the image shows and let the patient breathe freely, or zero again",
  too_few_tracking: "check the probe's contact; if a landmark stays lost, re-seed or remove it",
  too_few_agreeing: "look for a ring that has left its vessel, and re-seed or remove it",
  awaiting_motion: "let the patient take a breath or two. A still phantom needs the feeder's still-phantom setting",
  no_reference: "let the patient breathe, then click Zero here",
  no_window: "drag a window on a chart or type its limits, then click Set window",
  unobserved_axis: "empty both limits of the axis that points out of the image",
  no_target: "check that the landmarks are tracking, and zero again",
  disarmed: "check the trace against the window, then click Arm",
  no_breath_hold: "ask the patient to breathe into the window and hold still",
  out_of_window: "wait for the target to come back. If it does not, check the patient's position",
  predicted_out_of_window: "wait for the next breath",
  dwell: "wait a moment",
  expired: "if this lasts, check the network and the load on this computer",
  offline: "",
};
// The page edits nothing while the session is armed.
const NEED_EDITS = ["unfit_landmark", "too_few_agreeing", "unobserved_axis", "no_target", "no_reference", "no_window"];
// A file cannot be mended at the scanner, nor armed, so it is only led through the set-up.
const OF_SET_UP = ["shutdown", "disconnected", "no_landmarks", "unfit_landmark", "no_reference", "no_window"];
const IN_FILES = {
  no_landmarks: "click a vessel, or click Suggest and accept a suggestion",
  no_reference: "play a breath or two, then click Zero here",
};

/** Return the reasons' codes, with the lack of landmarks in place of what merely follows from it. */
function codesOf({ mode, reasons, names }) {
  const isEmpty = mode !== "recording" && !names.length && !reasons.some((code) => ["shutdown", "disconnected"].includes(code));
  return isEmpty ? ["no_landmarks", ...reasons.filter((code) => code !== "too_few_tracking")] : reasons;
}

export function causesOf(scene, leftOut = []) {
  if (scene.session_id === "") return scene.detail ? REASONS.disconnected : "No session has been chosen";
  const isOver = scene.reasons.includes("shutdown");
  const codes = isOver ? ["shutdown"] : codesOf(scene).filter((code) => !leftOut.includes(code));
  const words = codes.map((code) => (code === "disarmed" ? disarmingOf(scene) : (REASONS[code] ?? code)));
  return [...words, named(scene.detail)].filter(Boolean).join(" · ");
}

export function nextStepOf(scene) {
  if (scene.session_id === "" && !scene.detail) return scene.sessions.length ? "choose one from the list" : "start the feeder, such as “sonolock bridge”";
  const isLive = scene.mode === "live";
  const lacks = [!scene.has_reference && "no_reference", !scene.window && "no_window"];
  const codes = [...codesOf(scene), ...lacks].filter((code) => isLive || OF_SET_UP.includes(code));
  const first = Object.keys(NEXT).find((code) => codes.includes(code));
  if (scene.scale && !scene.scale.spacing_mm && scene.regions_px.length) return "click a vessel inside a dashed outline";
  if (scene.scale && !(scene.scale.spacing_mm && (scene.scale.fps || scene.playback.count === 1))) return "type what the file does not state, under the image";
  if (first === "no_landmarks" && scene.isVolume) return "click the target's centre in the slices";
  const needsEdit = scene.armed && NEED_EDITS.includes(first);
  const step = (scene.mode === "file" && IN_FILES[first]) || NEXT[first] || (isLive ? NEXT.expired : "");
  return needsEdit ? `${step} (disarm first)` : step;
}

/** Say why a session is disarmed, and by whom. */
export function disarmingOf({ changes: [first], reasons }) {
  if (!first) return REASONS.disarmed;
  if (first.what === "opened") return "Not armed yet";
  if (first.what === "disarmed") return `Disarmed by ${authorOf(first)}`;
  // A fault that still lasts is among the present reasons already.
  const isGone = (code) => !PASSING.includes(code) && !reasons.includes(code);
  const faults = first.author || first.subject !== "arming" ? [] : first.reasons.filter(isGone);
  const causes = faults.length ? ` (${faults.map((code) => (REASONS[code] ?? code).toLowerCase()).join(", ")})` : "";
  return `Disarmed by ${authorOf(first)}: ${first.what}${causes}`;
}

const PASSING = ["dwell", "out_of_window", "predicted_out_of_window", "no_breath_hold"];

export function authorOf({ author, page }) {
  if (page) return page === PAGE ? "you" : "another page of this viewer";
  return named(author) || "the session itself";
}

/** A server with no access file knows its callers only by their addresses. */
const named = (text) => text.replace(/anonymous@(?:ipv\d:)?(\S*)/, (_, host) => `a program at ${host.replace(/%5[BD]/g, "")}`);
