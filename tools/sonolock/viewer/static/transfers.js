// Saving and loading a snapshot, and exporting a file's tracks.

import { byId, make, setText } from "./dom.js";
import { PAGE, post } from "./link.js";
import { showNote, showRefusal } from "./refusal.js";

let scene = null;
let busy = null; // the id of the button whose work is under way
let chosen = null; // a snapshot that waits for the user to confirm it

export function setUpTransfers(redraw) {
  const working = async (id, work) => {
    busy = id;
    redraw();
    await work().catch(showRefusal);
    busy = null;
    redraw();
  };
  const load = (file) => working("load", () => post(`load?page=${PAGE}`, () => file));
  const stem = () => (scene.session_id || scene.title.replace(/\.[^.]*$/, "")).replace(/[^\w.-]+/g, "-");
  byId("save").addEventListener("click", () => working("save", () => save("snapshot", `${stem()}-${new Date().toLocaleDateString("sv")}.snapshot`)));
  byId("export").addEventListener("click", () => working("export", () => save("tracks", `${stem()}-tracks.csv`)));
  byId("load").addEventListener("click", () => byId("load-file").click());
  byId("load-file").addEventListener("change", ({ target }) => {
    const [file] = target.files;
    target.value = "";
    if (file && scene.names.length) chosen = file;
    else if (file) load(file);
    redraw();
  });
  // Not the browser's own dialog, which would stop the page and block Disarm.
  byId("replacing").addEventListener("click", ({ target }) => {
    if (!target.name) return;
    if (target.name === "replace") load(chosen);
    chosen = null;
    redraw();
  });
}

async function save(what, name) {
  const response = await post(`save/${what}`);
  if (!response) return;
  const href = URL.createObjectURL(await response.blob());
  make("a", { href, download: name }).click();
  URL.revokeObjectURL(href);
  if (response.headers.has("Caveat")) showNote(response.headers.get("Caveat"));
}

export function drawTransfers({ scene: next, canEdit, isLocked }) {
  if (isLocked || next.epoch !== scene?.epoch) chosen = null;
  scene = next;
  const progress = scene.playback && Math.floor((100 * scene.tracked) / scene.playback.count);
  const buttons = {
    load: ["Load snapshot", "Loading…", true],
    save: ["Save snapshot", "Saving…", scene.names.length],
    export: ["Export tracks", `Exporting, ${progress}%`, scene.names.length],
  };
  for (const [id, [idle, working, hasUse]] of Object.entries(buttons)) {
    byId(id).hidden = id === "export" ? scene.mode !== "file" : scene.mode === "recording";
    byId(id).disabled = !canEdit || !hasUse || busy !== null;
    setText(byId(id), busy === id ? working : idle);
  }
  byId("replacing").hidden = !chosen;
  if (chosen) setText(byId("replacing").firstChild, `“${chosen.name}” will replace the landmarks, the reference and the window.`);
}
