// A recording's review: the gate over real time, a time to type, and a list to jump from.

import { byId, make, setTextOrHide } from "./dom.js";
import { KINDS, Lane, clockOf } from "./timeline-lane.js";
import { MomentList } from "./timeline-list.js";

const CLOSE_UP_S = 60;

let course = null; // of the whole recording, from the viewer
let parts = null;
let playback = null;
let seek = null;
let pointed = null; // the newest time that has yet to be looked up
let isFinding = false;

/** Show where a recording is. The first call builds the panel, and `onSeek` takes a result's index. */
export function drawTimeline(now, onSeek) {
  [playback, seek] = [now, onSeek];
  parts ??= build();
  if (!course) return;
  const { whole, closeUp, list } = parts;
  const isInView = closeUp.fromS <= now.time_s && now.time_s <= closeUp.toS;
  // It turns like a page, and never under a pointer that is dragging in it.
  if (!isInView && !closeUp.isHeld) {
    const fromS = Math.max(0, Math.min(now.time_s - CLOSE_UP_S / 4, course.end_s - CLOSE_UP_S));
    closeUp.show(course, fromS, fromS + CLOSE_UP_S);
  }
  whole.mark(now.time_s, closeUp.element.hidden ? null : closeUp);
  closeUp.mark(now.time_s);
  list.mark(now.index);
  parts.typed.placeholder = clockOf(course, now.time_s, 1);
}

/** A time since the session's opening, as it can be typed. */
export function elapsed(timeS) {
  const tenths = Math.floor(10 * timeS);
  return `+${Math.floor(tenths / 600)}:${((tenths % 600) / 10).toFixed(1).padStart(4, "0")}`;
}

function build() {
  const typed = make("input", { id: "go-to", autocomplete: "off", maxLength: 64, spellcheck: false });
  typed.title = "A time of day such as 14:03:20, or a time since the start such as +1:30 or 90";
  const form = make("form", {}, make("label", {}, "Go to ", typed));
  const trouble = make("p", { id: "timeline-trouble", className: "caution", role: "alert", hidden: true });
  const [whole, closeUp] = ["whole", "close-up"].map((id) => new Lane(id, (timeS) => goTo(timeS.toFixed(3))));
  const list = new MomentList((index) => seek(index));
  const keys = Object.entries(KINDS).map(([kind, { name }]) => make("span", { className: `key ${kind}` }, name));
  byId("transport").append(form);
  byId("scrubber").hidden = true;
  const lanes = make("div", { id: "lanes" }, byId("transport"), whole.element, closeUp.element, make("p", { id: "keys" }, ...keys), trouble);
  document.head.append(make("link", { rel: "stylesheet", href: "static/timeline.css" }));
  document.querySelector("main").after(make("section", { id: "timeline", className: "panel", ariaLabel: "Timeline" }, lanes, list.element));

  typed.addEventListener("input", () => (trouble.hidden = true));
  typed.addEventListener("keydown", ({ key }) => key === "Escape" && leave());
  form.onsubmit = async (event) => {
    event.preventDefault();
    if (!typed.value.trim() || (await goTo(typed.value))) leave();
  };
  const leave = () => {
    [typed.value, trouble.hidden] = ["", true];
    typed.blur(); // so that Space and the arrows work again
  };
  load();
  return { whole, closeUp, list, typed, trouble };
}

async function load() {
  course = await ask("timeline");
  if (!course) return;
  parts.whole.show(course, 0, course.end_s);
  parts.closeUp.element.hidden = course.end_s <= CLOSE_UP_S;
  parts.list.show(course);
  drawTimeline(playback, seek);
}

/** A drag points at many times. One is on its way at a time, and the newest wins. */
async function goTo(time) {
  pointed = time;
  if (isFinding || !course) return false;
  isFinding = true;
  const east_min = -new Date(course.start_utc_s * 1000).getTimezoneOffset();
  let found = null;
  for (let at = null; at !== pointed; ) {
    found = await ask(`timeline/result?${new URLSearchParams({ at: (at = pointed), east_min })}`);
    if (found) seek(found.index);
  }
  isFinding = false;
  return Boolean(found);
}

async function ask(address) {
  const answer = await fetch(address).then((response) => response.json()).catch(() => ({ refusal: "The viewer did not answer." }));
  setTextOrHide(parts.trouble, answer.refusal ?? "");
  return answer.refusal ? null : answer;
}
