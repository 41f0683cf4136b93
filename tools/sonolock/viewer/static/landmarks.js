// The table of landmarks, and placing, re-seeding and removing them.

import { colourOf } from "./canvas.js";
import { byId, make, setText, setTextOrHide } from "./dom.js";
import { send } from "./link.js";
import { ringAt } from "./marks.js";
import { accept } from "./suggestions.js";
import { pickAt } from "./target.js";
import { setUpViewport } from "./viewport.js";
import { STATES, WARNINGS, bound } from "./words.js";

const rows = new Map();
let selected = null; // the landmark that the next click re-seeds
let shown = null; // the view on the screen, which is the one that a press means
let grownFor = ""; // the landmarks and the screen for which the table has its height
let redraw;

export const selection = () => selected;

function select(name) {
  selected = name === selected ? null : name;
  redraw();
}

export function setUpLandmarks(onChange) {
  redraw = onChange;
  setUpViewport(redraw, clickFor);
  byId("rows").onclick = ({ target }) => {
    if (target.name === "reseed") select(target.value);
    if (target.name === "remove") send({ do: "remove", name: target.value });
    if (target.name === "seek") send({ do: "seek", index: Number(target.value) });
  };
  addEventListener("keydown", ({ key }) => key === "Escape" && select(null));
}

/** Decide what a press means while its picture is still on the screen. */
function clickFor({ port, place }, { button, shiftKey }) {
  const { picture, marks, canEdit, scene } = shown;
  const [x_px, y_px] = port.toPixel(place);
  if (!canEdit || button === 1) return null;
  if (scene.isVolume) {
    const { axes, cut_px } = port.plane;
    return () => pickAt(picture.number, [0, 1, 2].map((axis) => [x_px, y_px][axes.indexOf(axis)] ?? cut_px));
  }
  const [point, name] = [{ picture: picture.number, x_px, y_px }, selected];
  const hit = ringAt(port, place, marks, (mark) => mark.position_px);
  const suggestion = ringAt(port, place, picture.suggested, (one) => one.point_px);
  if (button === 2 || shiftKey) return hit && (() => send({ do: "remove", name: hit.name }));
  if (name !== null) return async () => (await send({ do: "reseed", name, ...point })) && selected === name && select(null);
  if (hit) return () => select(hit.name);
  if (suggestion && !byId("name").value) return () => accept(picture.number, [suggestion]);
  return async () => (await send({ do: "place", name: byId("name").value, ...point })) && (byId("name").value = "");
}

export function drawLandmarks(view) {
  const { scene, marks, isCurrent, canEdit } = (shown = view);
  if (view.isLocked || !scene.names.includes(selected)) selected = null;
  byId("stage").classList.toggle("editable", canEdit);
  byId("name").hidden = view.isLocked || scene.isVolume;
  setText(byId("hint"), hintOf(view));
  byId("hint").classList.toggle("caution", selected !== null);
  for (const [name, row] of rows) {
    if (!scene.names.includes(name)) rows.delete(name) && row.remove();
  }
  for (const name of scene.names) {
    if (!rows.has(name)) rows.set(name, byId("rows").appendChild(newRow(name)));
    const mark = isCurrent ? marks.find((mark) => mark.name === name) : { state: "old" };
    fill(rows.get(name), view, name, mark ?? { state: "absent" });
  }
  const warned = byId("rows").querySelectorAll(".warnings:not([hidden])").length;
  setTextOrHide(byId("warned"), warned ? `⚠ ${warned} of ${scene.names.length}` : "");
  keepHeight(byId("landmarks").querySelector("table"), JSON.stringify([innerWidth, innerHeight, scene.names, scene.reports]));
}

/** The table grows to show every warning. If it also shrank, the image would pump as they came and went. */
function keepHeight(table, key) {
  if (key !== grownFor) table.style.minHeight = "";
  grownFor = key;
  table.style.minHeight = `${table.offsetHeight}px`;
}

function hintOf({ scene, canEdit, ball }) {
  if (selected !== null) return `Click where “${selected}” should be. Esc cancels.`;
  if (scene.mode === "recording") return "As the server reported them then";
  if (scene.armed) return "Locked while armed";
  if (!canEdit) return "";
  if (ball) return "Click in each slice until the circle is on the target";
  if (scene.isVolume) return scene.names.length ? "The slices follow the target. Click to pick another." : "Click the target's centre in any slice";
  if (!scene.names.length) return "Click a vessel in the image to track it";
  return "Click to add. Click a ring to re-seed it.";
}

function newRow(name) {
  const cell = (className, ...children) => make("td", { className }, ...children);
  const button = (action, text) => make("button", { name: action, value: name, ariaLabel: `${text} ${name}` }, text);
  return make(
    "tr",
    {},
    make("td", { title: name }, make("span", { className: "swatch" }), make("bdi", {}, name)),
    ...["state", "number position", "number bound", "number apce", "placed"].map((className) => cell(className)),
    cell("actions", button("reseed", "Re-seed"), button("remove", "Remove")),
    cell("warnings"),
  );
}

function fill(row, { scene, canEdit }, name, mark) {
  const [title, state, position, error, apce, placed, actions, warnings] = row.children;
  const report = Object.hasOwn(scene.reports, name) ? scene.reports[name] : null;
  const codes = new Set([...(mark.warnings ?? []), ...(report?.warnings ?? [])]);
  row.dataset.state = mark.state;
  title.firstChild.style.color = colourOf(scene, name);
  setText(state, STATES[mark.state]);
  setText(position, mark.position_mm?.map((mm) => mm.toFixed(1).padStart(5)).join(" ") ?? "—");
  setText(error, mark.bound_mm ? bound(mark.bound_mm) : "—");
  setText(apce, mark.apce?.toFixed(0) ?? "—");
  fillPlaced(placed, report, scene.placed.filter((one) => one.name === name), scene.playback?.index);
  setTextOrHide(warnings, warningOf([...codes]));
  for (const button of actions.children) {
    button.disabled = !canEdit;
    button.hidden = scene.mode === "recording" || (scene.isVolume && button.name === "reseed");
  }
  actions.firstChild.ariaPressed = name === selected;
}

/** List every cause, but give advice only for the first that has any. */
function warningOf(codes) {
  const parts = codes.map((code) => (WARNINGS[code] ?? code).split(": "));
  const advice = parts.find((part) => part[1])?.[1];
  return codes.length ? `⚠ ${parts.map(([cause]) => cause).join(" · ")}${advice ? `: ${advice}` : ""}` : "";
}

/** In a file, show the click that the frame on the screen follows from, as `sonolock track` would take it. */
function fillPlaced(cell, report, clicks, index) {
  const click = clicks.findLast((one) => one.index <= index) ?? clicks[0];
  const quality = report ? `quality ${report.quality.toFixed(2)}` : "";
  const where = click ? `${click.point_px.map((px) => Number(px.toFixed(1))).join(", ")} in frame ${click.index}` : "";
  const among = clicks.length > 1 ? ` (${clicks.indexOf(click) + 1} of ${clicks.length})` : "";
  if (cell.textContent === quality + where + among) return;
  const link = click ? [make("button", { name: "seek", value: click.index, title: `The clicked pixel; ${quality}. Click to go to its frame.` }, where)] : [];
  cell.replaceChildren(make("small", {}, quality), ...link, among);
}
