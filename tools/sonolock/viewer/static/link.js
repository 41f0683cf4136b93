// The connection to `sonolock view`.

import { FieldError, byId } from "./dom.js";
import { clearRefusal, showRefusal } from "./refusal.js";

export const PAGE = crypto.randomUUID(); // by which this page knows its own edits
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
    const [scene, jpegs] = parseMessage(data);
    scene.madeAt = askedAt + scene.waited_s * 1000;
    askedAt = null;
    ask();
    onScene(scene, jpegs);
  };
  socket.onclose = () => {
    document.removeEventListener("visibilitychange", ask);
    onClose();
    setTimeout(follow, RETRY_MS, onScene, onClose);
  };
}

/** Send a command, or the one that a function reads from a form. Return whether it was done. */
export async function send(command) {
  const body = () => JSON.stringify({ ...(typeof command === "function" ? command() : command), page: PAGE });
  return Boolean(await post("commands", body));
}

/** Return the answer to a request, or show why it was refused and return null. */
export async function post(path, makeBody = () => null) {
  try {
    const response = await answerOf(fetch(path, { method: "POST", body: makeBody() }));
    clearRefusal();
    return response;
  } catch (error) {
    showRefusal(error);
    return null;
  }
}

/** Ask what a command would lead to, without giving it. A refusal is thrown. */
export const preview = (path, draft) => answerOf(fetch(`${path}?${new URLSearchParams({ draft: JSON.stringify(draft) })}`));

async function answerOf(request) {
  const response = await request;
  if (!response.ok) throw new RangeError(await response.text());
  const isJson = response.headers.get("Content-Type").startsWith("application/json");
  const { refusal, field } = isJson ? await response.clone().json() : {};
  if (refusal) throw new FieldError(field ? byId(field) : null, refusal);
  return response;
}

/** Split a message into its line of JSON and the JPEG data after it. */
export function parseMessage(data) {
  const bytes = new Uint8Array(data);
  const end = bytes.indexOf(NEWLINE);
  return [JSON.parse(new TextDecoder().decode(bytes.subarray(0, end))), bytes.subarray(end + 1)];
}
