// The server's sessions. Another could be another patient, so the page offers it and never goes there.

import { byId, make, setText } from "./dom.js";
import { authorOf } from "./holds.js";
import { send } from "./link.js";

const [heading, list] = byId("sessions").children;
const rows = new Map();
let isWanted = null; // by the user; null leaves it to the page
let offer = "";

export function setUpSessions(redraw) {
  byId("show-sessions").addEventListener("click", () => {
    isWanted = byId("sessions").hidden;
    redraw();
  });
  list.addEventListener("click", async ({ target }) => {
    if (target.name === "watch" && (await send({ do: "choose", session: target.value }))) isWanted = null;
  });
}

export function drawSessions({ scene }) {
  const { session_id, sessions } = scene;
  const others = sessions.filter(({ id }) => id !== session_id);
  const before = offer;
  offer = offerOf(scene, others);
  if (offer !== before) isWanted = null;
  const isShown = session_id === "" || (others.length > 0 && (isWanted ?? Boolean(offer)));
  byId("sessions").hidden = !isShown;
  byId("show-sessions").hidden = !session_id || !others.length;
  byId("show-sessions").ariaPressed = isShown;
  setText(byId("show-sessions"), `Sessions (${sessions.length})`);
  setText(heading, offer || "Sessions on this server");
  for (const [id, row] of rows) {
    if (!sessions.some((one) => one.id === id)) rows.delete(id) && row.remove();
  }
  for (const one of sessions) {
    if (!rows.has(one.id)) rows.set(one.id, list.appendChild(newRow(one.id)));
    const [, facts, button] = rows.get(one.id).children;
    const states = [one.is_fed ? "Being fed" : "No frames", one.is_armed ? "armed" : "disarmed", `${one.landmarks} tracked`];
    setText(facts, `${states.join(", ")}; opened by ${authorOf({ author: one.opened_by })}`);
    setText(button, one.id === session_id ? "Shown" : "Watch");
    button.disabled = one.id === session_id;
  }
}

function offerOf({ session_id, sessions, reasons }, others) {
  if (session_id === "") return sessions.length ? "Choose the session to watch" : "No session is open on this server yet";
  if (!others.some(({ is_fed }) => is_fed)) return "";
  const mine = sessions.find(({ id }) => id === session_id);
  const state = reasons.includes("shutdown") ? "has ended" : mine && !mine.is_fed ? "gets no frames" : "";
  return state && `This session ${state}, and another is being fed. Check that it is the same patient.`;
}

const newRow = (id) =>
  make("li", {}, make("b", {}, id), make("span"), make("button", { name: "watch", value: id, ariaLabel: `Watch ${id}` }));
