// The pixel size and frame rate of a file that does not state them. Only what is unknown is asked for.

import { FieldError, byId, make, readNumber, setText } from "./dom.js";
import { send } from "./link.js";

const form = byId("measures");
let isChanging = false;

export function setUpScale(redraw) {
  byId("change-measures").addEventListener("click", () => {
    isChanging = !isChanging;
    redraw();
  });
  form.addEventListener("submit", async (event) => {
    event.preventDefault();
    if (!(await send(readScale))) return;
    isChanging = false;
    form.reset();
    redraw();
  });
}

function readScale() {
  const inputs = [...byId("sizes").querySelectorAll("input")];
  const typed = inputs.map(readNumber);
  const sizes = typed.filter((mm) => mm !== null);
  if (sizes.length > 1 && typed.includes(null)) throw new FieldError(inputs[typed.indexOf(null)], "give one size for all axes, or one for each");
  return { do: "scale", spacing_mm: sizes.length ? sizes : null, fps: readNumber(byId("fps")) };
}

export function drawScale({ scene, axes }) {
  if (!scene.scale) return; // the file states its own, or this is no file
  const { spacing_mm, fps } = scene.scale;
  if (byId("sizes").childElementCount !== axes) byId("sizes").replaceChildren("Pixel size", ...[..."xyz".slice(0, axes)].map(newField));
  const brief = (value) => Number(value.toPrecision(4));
  const known = [spacing_mm && `Pixels of ${spacing_mm.map(brief).join("×")} mm`, fps && `${brief(fps)} Hz`].filter(Boolean);
  setText(byId("in-force"), known.join(", "));
  byId("in-force").hidden = byId("change-measures").hidden = !known.length;
  byId("change-measures").ariaPressed = isChanging;
  byId("sizes").hidden = Boolean(spacing_mm) && !isChanging;
  byId("rate").hidden = scene.playback.count === 1 || (Boolean(fps) && !isChanging);
  form.hidden = byId("sizes").hidden && byId("rate").hidden;
}

function newField(name, axis) {
  const properties = { id: `spacing-${axis}`, ariaLabel: `${name} pixel size`, placeholder: axis ? "same" : "", inputMode: "decimal" };
  return make("label", {}, `${name} `, make("input", properties), " mm");
}
