// Why the last command was not done, for as long as that still applies.

import { byId, setText } from "./dom.js";

const BRIEF_MS = 12_000; // a cause that is not in a field may have passed by then, unseen by the page

let field = null; // the input that it is about
let situation = "";
let timer = 0;

export function setUpRefusal() {
  byId("refusal").lastChild.addEventListener("click", clearRefusal);
  addEventListener("keydown", ({ key }) => key === "Escape" && clearRefusal());
}

export function showRefusal(error) {
  const problem = error instanceof RangeError ? error.message : "the viewer did not answer";
  const input = error.input?.checkVisibility() ? error.input : null;
  showNote(`Not done. ${input ? `${input.ariaLabel}: ${problem}` : problem[0].toUpperCase() + problem.slice(1)}`);
  if (!input) return;
  clearTimeout(timer);
  field = { input, typed: typedAround(input) };
  input.ariaInvalid = true;
}

export function showNote(text) {
  clearRefusal();
  setText(byId("refusal").firstChild, text);
  byId("refusal").hidden = false;
  timer = setTimeout(clearRefusal, BRIEF_MS);
}

export function clearRefusal() {
  clearTimeout(timer);
  if (field) field.input.ariaInvalid = null;
  field = null;
  byId("refusal").hidden = true;
}

/** A refusal ends when its fields are typed in again, or else when the session's state is another. */
export function reviewRefusal({ scene, isKnown, isCurrent }) {
  const { epoch, revision, armed, names, window, has_reference, scale } = scene;
  const now = JSON.stringify([epoch, revision, armed, names, window, has_reference, scale, isKnown, isCurrent]);
  const isOver = field ? typedAround(field.input) !== field.typed || field.input.disabled : now !== situation;
  situation = now;
  if (isOver) clearRefusal();
}

/** A low limit is put right as well by changing the high one beside it. */
const typedAround = (input) => [...input.parentElement.querySelectorAll("input")].map(({ value }) => value).join("\n");
