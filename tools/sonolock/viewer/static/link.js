// The connection to `sonolock view`.

import { byId, setText } from "./dom.js";

const RETRY_MS = 1000;
const NEWLINE = 10;

/**
 * Ask for one scene after another. Each is given `madeAt`, the earliest time on this page's clock
 * at which it can have been made, so a delay on the way shortens its life and never extends it.
 */
export function follow(onScene, onClose) {
  const socket = new WebSocket(new URL("scenes", location.href.replace(/^http/, "ws")));
  let askedAt = null;
  const ask = () => {
    if (askedAt !== null || document.hidden || socket.readyState !== WebSocket.OPEN) return;
    askedAt = performance.now();
    socket.send("");
  };
  document.addEventListener("visibilitychange", ask);
  socket.binaryType = "arraybuffer";
  socket.onopen = ask;
  socket.onmessage = ({ data }) => {
    const bytes = new Uint8Array(data);
    const end = bytes.indexOf(NEWLINE);
    const scene = JSON.parse(new TextDecoder().decode(bytes.subarray(0, end)));
    scene.madeAt = askedAt + scene.waited_s * 1000;
    askedAt = null;
    ask();
    onScene(scene, bytes.subarray(end + 1));
  };
  socket.onclose = () => {
    document.removeEventListener("visibilitychange", ask);
    onClose();
    setTimeout(follow, RETRY_MS, onScene, onClose);
  };
}

/** Send a command, or the one that a function reads from a form. Return whether it was done. */
export async function send(command) {
  let refusal;
  try {
    const body = JSON.stringify(typeof command === "function" ? command() : command);
    const response = await fetch("commands", { method: "POST", body });
    refusal = response.ok ? (await response.json()).refusal : await response.text();
  } catch (error) {
    refusal = error instanceof RangeError ? error.message : "the viewer did not answer";
  }
  setText(byId("refusal").firstChild, refusal ? `Not done: ${refusal}` : "");
  byId("refusal").hidden = !refusal;
  return !refusal;
}

byId("refusal").lastChild.addEventListener("click", () => (byId("refusal").hidden = true));
