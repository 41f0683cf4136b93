// The product's codes in the words of its users.

export const REASONS = {
  no_landmarks: "Nothing is tracked yet",
  offline: "Not a live session",
  disarmed: "Disarmed",
  no_reference: "No reference",
  no_window: "No window",
  unobserved_axis: "The window limits an axis that the image cannot see",
  calibration_void: "The calibration is for another image size",
  too_few_tracking: "Too few landmarks tracked",
  too_few_agreeing: "Landmarks disagree",
  stale_frame: "The image is too old",
  silence: "No frames are arriving",
  frozen_image: "The image is frozen",
  looped_image: "The image is a loop",
  averaged_image: "Frame averaging makes the picture lag",
  scene_changed: "The scene has changed",
  view_unmatched: "Not yet the planned view",
  awaiting_motion: "Waiting to see the landmarks breathe",
  unfit_landmark: "Unfit landmark",
  time_went_back: "Capture time went back",
  time_leapt_ahead: "Capture time leapt ahead",
  geometry_changed: "Image size or spacing changed: re-seed",
  pose_missing: "No probe pose",
  pose_stale: "The probe pose is too old",
  bad_frame: "A frame could not be read",
  tracker_fault: "The tracker failed",
  shutdown: "The session has ended",
  no_target: "The target is unknown",
  out_of_window: "Outside the window",
  predicted_out_of_window: "Predicted to be outside",
  no_breath_hold: "Waiting for a steady breath-hold",
  dwell: "Waiting out the dwell time",
  expired: "The last result has expired",
  disconnected: "No connection to the server",
};

export const WARNINGS = {
  low_structure: "Little structure: choose a vessel",
  near_edge: "Near the fan's edge",
  lookalike: "A look-alike is close",
  bare_edge: "On an edge: choose a vessel",
  on_wall: "On the body wall: choose a deeper vessel",
  on_overlay: "Under text or calipers",
  not_breathing: "Does not move with the tissue",
};

export const STATES = {
  tracking: "● Tracking",
  uncertain: "? Uncertain",
  lost: "✕ Lost",
  absent: "– Not here yet",
  old: "– No feed",
};

export const MODES = {
  live: "Live session",
  offline: "Offline session",
  file: "File",
  recording: "Recorded session",
};

export const axisNames = (scene) => (scene.in_room ? "XYZ" : "xyz");

export const signed = (value) => {
  const digits = Math.abs(value).toFixed(1);
  return `${value < 0 && Number(digits) ? "−" : "+"}${digits}`;
};

/** Bounds are rounded up, so that none reads tighter than it is. */
export const bound = (mm) => `±${(Math.ceil(mm * 10) / 10).toFixed(1)}`;
