// The banner. "Beam on" expires: unless a fresh scene renews it, the banner turns to hold.

import { byId, setText, setTextOrHide } from "./dom.js";
import { causesOf, nextStepOf } from "./holds.js";
import { MODES, REASONS } from "./words.js";

const FEED_LOST_MS = 1000; // five heartbeats
const SIZES_PX = [17, 14, 12, 11];

let timer = 0;
let expiry = null;
let fitted = "";

export const isFresh = (scene) =>
  Boolean(scene) && !document.hidden && performance.now() < scene.madeAt + FEED_LOST_MS;

/** Show a scene, or null for none, and call `onChange` if it lapses before the next. */
export function showBanner(scene, onChange) {
  clearTimeout(timer);
  expiry?.cancel();
  if (!isFresh(scene)) {
    paint("lost", "HOLD", "This page has lost its feed", "check that “sonolock view” is still running");
    return;
  }
  setText(byId("mode"), MODES[scene.mode]);
  setText(byId("title"), scene.title);
  byId("disarm").hidden = scene.mode !== "live" || scene.session_id === "";
  const onUntil = scene.madeAt + Math.min(scene.beam_on_for_s * 1000, FEED_LOST_MS);
  const isOn = scene.beam_on_for_s > 0 && performance.now() < onUntil;
  if (isOn) {
    uncoverUntil(onUntil);
    paint("on", "BEAM ON", "The gate allows the beam");
  } else if (scene.mode === "live") {
    paint("hold", "HOLD", causesOf(scene) || REASONS.expired, nextStepOf(scene));
  } else {
    paint("past", "NOT LIVE", pastOf(scene), scene.mode === "recording" ? "" : nextStepOf(scene));
  }
  const lapse = () => {
    showBanner(scene, onChange);
    onChange();
  };
  timer = setTimeout(lapse, (isOn ? onUntil : scene.madeAt + FEED_LOST_MS) - performance.now());
}

/**
 * A "hold" lies over every "beam on", and only this animation keeps it transparent. Browsers run
 * such animations off the page's thread, so the hold appears even if this script hangs.
 */
function uncoverUntil(until) {
  const timing = { duration: FEED_LOST_MS, easing: "steps(1, end)", fill: "both" };
  expiry = byId("cover").animate({ opacity: [0, 1] }, timing);
  expiry.startTime = until - FEED_LOST_MS;
}

function paint(state, verdict, why, next = "") {
  byId("banner").dataset.state = state;
  setText(byId("verdict"), verdict);
  setText(byId("why"), why);
  setTextOrHide(byId("next"), next && `Next: ${next}`);
  fit(byId("words"));
}

/** The banner's height is fixed, so that nothing moves under the pointer. Its words shrink. */
function fit(words) {
  const key = `${innerWidth} ${words.textContent}`;
  if (key === fitted) return;
  fitted = key;
  for (const px of SIZES_PX) {
    words.style.fontSize = `${px}px`;
    if (words.scrollHeight <= words.clientHeight + 1) return;
  }
}

function pastOf(scene) {
  if (scene.mode === "recording") {
    const digits = { hour: "2-digit", minute: "2-digit", second: "2-digit", hourCycle: "h23" };
    const format = { ...digits, fractionalSecondDigits: 3, timeZoneName: "short" };
    const when = new Date(scene.utc_s * 1000);
    const gate = scene.was_allowed ? "the gate was open" : `the gate held: ${causesOf(scene)}`;
    const isCut = scene.early_end && scene.playback.index === scene.playback.count - 1;
    const then = `On ${when.toLocaleDateString("sv")} at ${when.toLocaleTimeString("en-GB", format)} ${gate}`;
    return isCut ? `${then} · The recording stops here, and what followed is not known` : then;
  }
  const findings = causesOf(scene, ["offline", "disarmed"]);
  const isInside = scene.mode === "file" && scene.window && scene.target && !findings;
  return ["For review only", isInside ? "Inside the window" : findings].filter(Boolean).join(" · ");
}
