// Playing and scrubbing.

import { byId, setText, setTextOrHide } from "./dom.js";
import { send } from "./link.js";
import { drawTimeline, elapsed } from "./timeline.js";

const scrubber = byId("scrubber");
let playback = null;
let wanted = null; // where the user has gone, until the scene has followed
let isSending = false;
let isHeld = false;

/** A drag makes many positions. One is on its way at a time, and the newest wins. */
async function seek(index) {
  wanted = Math.min(Math.max(index, 0), playback.count - 1);
  if (isSending) return;
  isSending = true;
  for (let sent = null; wanted !== null && sent !== wanted; ) await send({ do: "seek", index: (sent = wanted) });
  isSending = false;
}

function toggle() {
  wanted = null;
  send({ do: playback.playing ? "pause" : "play" });
}

const step = (by) => seek((wanted ?? playback.index) + by);

export function setUpTransport() {
  byId("play").addEventListener("click", toggle);
  byId("back").addEventListener("click", () => step(-1));
  byId("forward").addEventListener("click", () => step(1));
  scrubber.addEventListener("input", () => seek(scrubber.valueAsNumber));
  scrubber.addEventListener("pointerdown", () => (isHeld = true));
  for (const type of ["pointerup", "pointercancel"]) addEventListener(type, () => (isHeld = false));
  addEventListener("keydown", (event) => {
    const action = { " ": toggle, ArrowLeft: () => step(-1), ArrowRight: () => step(1) }[event.key];
    const isTaken = event.target.matches(`input:not(#scrubber)${event.key === " " ? ", button" : ""}`);
    if (!playback || !action || isTaken || event.altKey || event.metaKey) return;
    event.preventDefault();
    if (!(event.repeat && action === toggle)) action();
  });
}

export function drawTransport({ scene }) {
  playback = scene.playback;
  byId("transport").hidden = !playback;
  setTextOrHide(byId("early-end"), scene.early_end);
  if (!playback) return;
  if (scene.mode === "recording") drawTimeline(playback, seek);
  const { index, count, time_s, duration_s, playing } = playback;
  if (wanted === index || (!isSending && (playing || scene.notice))) wanted = null;
  scrubber.max = count - 1;
  if (!isHeld) scrubber.value = wanted ?? index;
  setText(byId("play"), playing ? "Pause" : "Play");
  const outOf = (now, last) => `${now.padStart(last.length)} / ${last}`;
  const times = scene.scale && !scene.scale.fps ? "" : `  ${outOf(time_s.toFixed(2), duration_s.toFixed(2))} s`;
  const frames = `frame ${outOf(String(index), String(count - 1))}${times}`;
  setText(byId("position"), scene.mode === "file" ? frames : `${elapsed(time_s)}  result ${index}`);
}
