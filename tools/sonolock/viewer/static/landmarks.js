// The table of landmarks, and placing, re-seeding and removing them.

import { colourOf } from "./canvas.js";
import { byId, make, setText } from "./dom.js";
import { send } from "./link.js";
import { onPress } from "./stage.js";
import { STATES, WARNINGS, bound } from "./words.js";

const rows = new Map();
let selected = null; // the landmark that the next click re-seeds
let isEditable = false;

export const selection = () => selected;

export function setUpLandmarks(redraw) {
  const select = (name) => {
    selected = name === selected ? null : name;
    redraw();
  };
  onPress(async ({ point, hit }, { button, shiftKey }) => {
    if (!isEditable || button === 1) return;
    if (button === 2 || shiftKey) {
      if (hit !== undefined) send({ do: "remove", name: hit });
    } else if (selected !== null) {
      const name = selected;
      if ((await send({ do: "reseed", name, ...point })) && selected === name) select(null);
    } else if (hit !== undefined) {
      select(hit);
    } else if (await send({ do: "place", name: byId("name").value, ...point })) {
      byId("name").value = "";
    }
  });
  byId("rows").onclick = ({ target }) => {
    if (target.name === "reseed") select(target.value);
    if (target.name === "remove") send({ do: "remove", name: target.value });
  };
  addEventListener("keydown", ({ key }) => key === "Escape" && select(null));
}

export function drawLandmarks({ scene, marks, isCurrent, canEdit }) {
  isEditable = canEdit && !scene.isVolume;
  if (!isEditable || !scene.names.includes(selected)) selected = null;
  byId("stage").classList.toggle("editable", isEditable);
  byId("name").hidden = !isEditable;
  setText(byId("hint"), hintOf(scene));
  byId("hint").classList.toggle("caution", selected !== null);
  for (const [name, row] of rows) {
    if (!scene.names.includes(name)) rows.delete(name) && row.remove();
  }
  for (const name of scene.names) {
    if (!rows.has(name)) rows.set(name, byId("rows").appendChild(newRow(name)));
    const mark = isCurrent ? marks.find((mark) => mark.name === name) : { state: "old" };
    fill(rows.get(name), scene, name, mark ?? { state: "absent" });
  }
}

function hintOf(scene) {
  if (selected !== null) return `Click where “${selected}” should be. Esc cancels.`;
  if (scene.mode === "recording") return "As the server reported them then";
  if (scene.isVolume) return "The slices go through the target's centre";
  if (scene.armed) return "Locked while armed";
  if (!isEditable) return "";
  if (!scene.names.length) return "Click a vessel in the image to track it";
  return "Click to add. Click a ring to re-seed it, or right-click to remove it.";
}

function newRow(name) {
  const cell = (className, ...children) => make("td", { className }, ...children);
  const button = (action, text) => make("button", { name: action, value: name, ariaLabel: `${text} ${name}` }, text);
  return make(
    "tr",
    {},
    make("td", { title: name }, make("span", { className: "swatch" }), make("bdi", {}, name)),
    ...["state", "number", "number", "number", "quality"].map((className) => cell(className)),
    cell("", button("reseed", "Re-seed"), button("remove", "Remove")),
  );
}

function fill(row, scene, name, mark) {
  const [title, state, position, error, apce, quality, actions] = row.children;
  const report = Object.hasOwn(scene.reports, name) ? scene.reports[name] : null;
  const codes = new Set([...(mark.warnings ?? []), ...(report?.warnings ?? [])]);
  const warnings = [...codes].map((code) => `⚠ ${WARNINGS[code] ?? code}`);
  row.dataset.state = mark.state;
  title.firstChild.style.color = colourOf(scene, name);
  setText(state, STATES[mark.state]);
  setText(position, mark.position_mm?.map((mm) => mm.toFixed(1).padStart(6)).join(" ") ?? "—");
  setText(error, mark.bound_mm ? bound(mark.bound_mm) : "—");
  setText(apce, mark.apce?.toFixed(0) ?? "—");
  setText(quality, [report?.quality.toFixed(2), ...warnings].filter(Boolean).join(" ") || "—");
  quality.classList.toggle("caution", warnings.length > 0);
  for (const button of actions.children) {
    button.disabled = !isEditable;
    button.hidden = scene.isVolume || scene.mode === "recording";
  }
  actions.firstChild.ariaPressed = name === selected;
}
