// The patient's display. A cue expires: unless a fresh one renews it, the screen goes blank.

const LONGEST_MS = 1000; // that any cue is shown, and that an answer is waited for
const REST_AFTER_MS = 2000; // a short gap must not tell a patient to let go
const RETRY_MS = 500;

const byId = (id) => document.getElementById(id);
let expiries = [];

/**
 * A blank lies over the cue, and only an animation keeps it transparent. Browsers run such
 * animations off the page's thread, so the screen goes blank even if this script hangs.
 */
function showUntil(until) {
  for (const expiry of expiries) expiry.cancel();
  expiries = [["blank", 0], ["rest", REST_AFTER_MS]].map(([id, laterMs]) => {
    const timing = { duration: LONGEST_MS + laterMs, easing: "steps(1, end)", fill: "both" };
    return Object.assign(byId(id).animate({ opacity: [0, 1] }, timing), { startTime: until - LONGEST_MS });
  });
}

function draw({ height, band: [bottom, top], is_inside, left_s }) {
  byId("cue").classList.toggle("inside", is_inside);
  byId("bar").style.scale = `1 ${height}`;
  Object.assign(byId("band").style, { bottom: `${100 * bottom}%`, top: `${100 * (1 - top)}%` });
  byId("word").textContent = left_s === null ? "" : left_s ? "Hold" : "Breathe";
  byId("count").textContent = left_s || "";
}

/** Time is counted from the question, so a delay on the way shortens a cue's life. */
async function ask(after) {
  const askedAt = performance.now();
  const response = await fetch(`cue?after=${after}`, { signal: AbortSignal.timeout(LONGEST_MS) });
  const { number, cue, shown_for_s } = await response.json();
  const until = askedAt + Math.min(1000 * shown_for_s, LONGEST_MS);
  const isShown = Boolean(cue) && performance.now() < until && !document.hidden;
  if (isShown) {
    draw(cue);
    showUntil(until);
  }
  byId("cue").hidden = !isShown;
  return number;
}

// A hidden tab must not come back showing what it showed last, and the screen must not go to sleep.
function onVisibility() {
  byId("cue").hidden = true;
  if (!document.hidden) navigator.wakeLock?.request().catch(() => {});
}

document.addEventListener("visibilitychange", onVisibility);
onVisibility();
for (let number = null; ; ) {
  try {
    number = await ask(number);
  } catch {
    byId("cue").hidden = true;
    await new Promise((resume) => setTimeout(resume, RETRY_MS));
  }
}
