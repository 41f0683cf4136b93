// Keeps the newest scene. The banner follows it at once, and the rest when the browser has time.

import { isFresh, showBanner } from "./banner.js";
import { drawCharts } from "./charts.js";
import { byId, setTextOrHide } from "./dom.js";
import { setUpFocus } from "./focus.js";
import { drawGuidanceWords } from "./guidance.js";
import { drawLandmarks, selection, setUpLandmarks } from "./landmarks.js";
import { follow } from "./link.js";
import { reviewRefusal, setUpRefusal } from "./refusal.js";
import { drawScale, setUpScale } from "./scale.js";
import { drawSessions, setUpSessions } from "./sessions.js";
import { drawSteps, setUpSteps } from "./setup.js";
import { decodePicture, drawStage } from "./stage.js";
import { layoutImage } from "./suggestions.js";
import { heldPicture, pickedBall } from "./target.js";
import { drawTransfers, setUpTransfers } from "./transfers.js";
import { drawTransport, setUpTransport } from "./transport.js";
import { MODES } from "./words.js";

const MOST_SAMPLES = 4096;

let scene = null;
let isOpen = false;
let samples = [];
let picture = null;
let undecoded = null;
let isDrawing = false;
let isDue = false;

function take(next, jpegs) {
  next.isVolume = next.picture === undefined ? Boolean(scene?.isVolume) : next.picture?.planes.length === 3;
  [scene, isOpen] = [next, true];
  showBanner(scene, redraw);
  samples = [...(scene.cut ? [] : samples), ...scene.samples]
    .filter((sample) => sample.time_s >= scene.time_s - scene.span_s)
    .slice(-MOST_SAMPLES);
  if (scene.picture !== undefined) undecoded = [scene.picture, jpegs];
  redraw();
}

function lose() {
  isOpen = false;
  showBanner(null);
  redraw();
}

async function redraw() {
  isDue = true;
  if (isDrawing || !scene) return;
  isDrawing = true;
  try {
    while (isDue) {
      await new Promise(requestAnimationFrame);
      isDue = false;
      const [arrived, drawn] = [undecoded, scene];
      undecoded = null;
      if (arrived) {
        const decoded = arrived[0] && (await decodePicture(...arrived));
        picture?.planes.forEach((plane) => plane.bitmap.close());
        picture = decoded;
      }
      draw(drawn);
    }
  } finally {
    isDrawing = false;
  }
}

function draw(drawn) {
  const shown = heldPicture() ?? picture;
  const hasFeed = isOpen && isFresh(scene);
  const isKnown = hasFeed && !drawn.reasons.some((code) => ["disconnected", "shutdown"].includes(code));
  const isLocked = drawn.mode === "recording" || drawn.armed;
  const view = {
    scene: drawn,
    picture: shown,
    ball: pickedBall(),
    samples: samples.filter((sample) => sample.time_s <= drawn.time_s),
    marks: shown?.marks.filter((mark) => drawn.names.includes(mark.name)) ?? [],
    axes: drawn.in_room || drawn.isVolume ? 3 : picture ? 2 : (drawn.window?.low_mm.length ?? 2),
    isCurrent: hasFeed && drawn.current,
    isKnown,
    isLocked, // unlike `canEdit`, this outlasts a hiccup of the feed, which must not undo work in hand
    canEdit: isKnown && !isLocked,
  };
  document.body.classList.toggle("old", !view.isCurrent);
  setTextOrHide(byId("stamp"), stampOf(view));
  setTextOrHide(byId("notice"), drawn.notice);
  drawGuidanceWords(view);
  drawSessions(view);
  drawTransfers(view);
  drawScale(view);
  drawTransport(view);
  drawLandmarks(view);
  drawSteps(view);
  reviewRefusal(view);
  drawStage({ ...view, selected: selection(), layout: layoutImage() });
  drawCharts(view);
}

/** The image carries its own mark, for whoever sees it without the banner. */
function stampOf({ scene, isCurrent, ball }) {
  if (!picture) return "NO IMAGE YET";
  if (ball) return "HELD FOR PICKING";
  const origin = scene.mode === "live" ? "" : MODES[scene.mode].toUpperCase();
  return [origin, isCurrent ? "" : "OLD IMAGE"].filter(Boolean).join(" · ");
}

setUpFocus();
setUpRefusal();
setUpLandmarks(redraw);
setUpSteps(redraw);
setUpSessions(redraw);
setUpTransfers(redraw);
setUpScale(redraw);
setUpTransport();
addEventListener("resize", redraw);
// A hidden tab must not come back showing what it showed last.
document.addEventListener("visibilitychange", () => document.hidden && lose());
follow(take, lose);
