// Edits by someone else. They stay marked until the user has seen them, replaced them or armed.

import { byId, setText } from "./dom.js";
import { authorOf } from "./holds.js";
import { PAGE } from "./link.js";
import { axisNames } from "./words.js";

const MOST_LINES = 3;
// Arming empties the session's list of changes, so a page that was hidden or slow can miss some.
const MISSED = { sentence: "⚠ Someone changed the set-up and armed it before this page could show how" };

let seen = null; // the epoch and revision up to which changes have been taken in
let unseen = new Map(); // the latest of each kind by each author
let known = null; // the window as the user last knew it
let passedOn = []; // the fields whose limits were someone else's when the user last set the window
let latest = null;
let appearedAt = -Infinity;

export function setUpChanges(redraw) {
  byId("changes").lastChild.addEventListener("click", () => {
    forgetChanges();
    redraw();
  });
}

export function forgetChanges() {
  [unseen, known] = [new Map(), latest.window];
}

/** Setting the window sends every limit, but makes only the typed ones the user's own. */
export const notePassedOn = (ids) => (passedOn = ids);

/** How long ago the last change that was not this page's came onto the screen. */
export const sinceChangeMs = () => performance.now() - appearedAt;

export const limitOf = (window, side, axis) => window?.[`${side}_mm`][axis] ?? null;

export const isChanged = (side, axis) => limitOf(known, side, axis) !== limitOf(latest.window, side, axis);

export function drawChanges({ scene, axes }) {
  latest = scene;
  if (!scene.session_id || seen?.epoch !== scene.epoch) {
    if (seen) appearedAt = performance.now();
    forgetChanges();
  } else if (scene.revision !== seen.revision) {
    takeIn(scene);
  }
  seen = { epoch: scene.epoch, revision: scene.revision };

  const moves = movedLimits(scene, axes);
  const edits = [...unseen.values()];
  const setter = edits.findLast(({ subject }) => subject === "window");
  const lines = edits.filter((edit) => edit !== setter).map(sentenceOf);
  if (setter || moves) lines.push(`${setter ? sentenceOf(setter) : "The window has changed"}${moves && `: ${moves}`}`);
  const more = lines.length > MOST_LINES ? [`${lines.length - MOST_LINES} earlier edits, and:`] : [];
  setText(byId("changes").firstChild, [...more, ...lines.slice(-MOST_LINES)].join("\n"));
  byId("changes").hidden = !lines.length;
  for (const step of ["landmarks", "reference", "window"]) {
    const isMarked = edits.some(({ subject }) => subject === step) || (step === "window" && Boolean(moves));
    byId(`step-${step}`).classList.toggle("changed", isMarked);
  }
}

function takeIn(scene) {
  const news = scene.changes.filter(({ revision }) => revision > seen.revision);
  if (news.filter(({ page }) => page === PAGE).length < scene.revision - seen.revision) appearedAt = performance.now();
  if (news.length < scene.revision - seen.revision) unseen.set(MISSED.sentence, MISSED);
  for (const change of news.filter(({ subject, author }) => author && subject !== "arming")) {
    if (change.page !== PAGE) unseen.set(sentenceOf(change), change);
    else if (change.subject === "reference" || (change.subject === "window" && !passedOn.length)) {
      unseen = new Map([...unseen].filter(([, { subject }]) => subject !== change.subject));
    }
  }
  if (news.findLast(({ subject }) => subject === "window")?.page === PAGE) {
    const limits = (side) => [0, 1, 2].map((axis) => limitOf(passedOn.includes(`${side}-${axis}`) ? known : scene.window, side, axis));
    known = { low_mm: limits("low"), high_mm: limits("high") };
  }
}

const sentenceOf = (change) =>
  change.sentence ?? `⚠ ${authorOf(change).replace(/^(a |another )/, (word) => word[0].toUpperCase() + word.slice(1))} ${change.what}`;

function movedLimits(scene, axes) {
  const moves = [];
  for (let axis = 0; axis < axes; axis++) {
    for (const side of ["low", "high"].filter((side) => isChanged(side, axis))) {
      const [before, now] = [known, scene.window].map((window) => limitOf(window, side, axis) ?? "open");
      moves.push(`${axisNames(scene)[axis]} ${side} ${before} → ${now}`);
    }
  }
  return moves.join(", ");
}
