// What a survey of some breaths has found: landmarks to accept, and the map of what moves.

import { byId, make, setText } from "./dom.js";
import { send } from "./link.js";

const BEST = 3; // enough to outvote one that strays

let view = null;
let isAsking = false;
let showsLayout = false;
let layout = { number: 0, image: null };
let redraw;

export const accept = (picture, suggested) =>
  send({ do: "accept", picture, points_px: suggested.map(({ point_px }) => point_px) });

/** Return the map to lay over the image, if it is wanted and has arrived. */
export const layoutImage = () => (showsLayout && view.scene.survey?.number === layout.number ? layout.image : null);

export function setUpSuggestions(onChange) {
  redraw = onChange;
  byId("suggest").addEventListener("click", survey);
  byId("show-layout").addEventListener("click", () => {
    showsLayout = !showsLayout;
    if (showsLayout && !view.scene.survey && !isSurveying(view.scene)) survey();
    redraw();
  });
  byId("accepts").addEventListener("click", ({ target }) => {
    const { picture, scene } = view;
    if (target.name === "show") send({ do: "seek", index: scene.survey.index });
    if (target.name === "best") accept(picture.number, bestOf(view));
    if (target.name === "one") accept(picture.number, picture.suggested.filter(({ rank }) => rank === Number(target.value)));
  });
}

async function survey() {
  isAsking = true;
  redraw();
  if (view.scene.playback?.playing) await send({ do: "pause" }); // the suggestions are points of one frame
  await send({ do: "suggest" });
  isAsking = false;
  redraw();
}

const isSurveying = (scene) => isAsking || scene.surveyed !== null;

const bestOf = ({ picture, scene }) => picture.suggested.slice(0, Math.max(BEST - scene.names.length, 0));

export function surveyNote({ scene, picture, canEdit }) {
  if (!canEdit) return "";
  const isFruitless = scene.survey && !scene.survey.qualities.length;
  if (scene.surveyed !== null && scene.surveyed < 1) return `${isFruitless ? "None found; watching again" : "Watching the breath"}, ${Math.floor(100 * scene.surveyed)}%`;
  if (isSurveying(scene)) return "Looking for vessels…";
  if (scene.names.length) return "";
  if (isFruitless) return scene.survey.has_breathed ? "No vessel to suggest; click one" : "No breathing was seen; click a vessel";
  return picture?.suggested.length ? "Suggested:" : "";
}

export function drawSuggestions(next) {
  view = next;
  const { scene, picture, canEdit } = view;
  const canSurvey = canEdit && Boolean(picture) && !scene.isVolume;
  const ranks = picture && !view.isLocked && scene.survey ? scene.survey.qualities.length : 0;
  byId("suggest").hidden = scene.isVolume;
  byId("suggest").disabled = !canSurvey || isSurveying(scene);
  setText(byId("suggest"), ranks ? "Again" : "Suggest");
  byId("show-layout").hidden = scene.isVolume || scene.mode === "recording";
  byId("show-layout").disabled = !canSurvey;
  showsLayout &&= !view.isLocked;
  byId("show-layout").ariaPressed = showsLayout;
  if (scene.survey && scene.survey.number !== layout.number) takeSurvey(scene.survey);
  byId("legend").hidden = !layoutImage();

  // The buttons stay in place while suggestions are taken or lost, so that none slips under a click.
  byId("accepts").hidden = !ranks;
  const isElsewhere = scene.mode === "file" && picture?.index !== scene.survey?.index;
  for (const button of ranks ? byId("accepts").children : []) {
    button.hidden = (button.name === "show") !== isElsewhere;
    if (button.name === "one") button.disabled = !canEdit || !picture.suggested.some(({ rank }) => rank === Number(button.value));
    if (button.name === "best") button.disabled = !canEdit || !bestOf(view).length;
  }
}

function takeSurvey({ number, index, qualities }) {
  const button = (name, text, more) => make("button", { type: "button", name, ...more }, text);
  const one = (quality, n) =>
    button("one", String(n + 1), { value: n + 1, ariaLabel: `Accept suggestion ${n + 1}`, title: `Accept it; quality ${quality.toFixed(2)}` });
  byId("accepts").replaceChildren(button("best", "Accept best"), ...qualities.map(one), button("show", `Suggestions: frame ${index}`));
  const mine = (layout = { number, image: null });
  const image = make("img", { src: `layout.png?${number}` });
  image.onload = () => {
    mine.image = image;
    redraw();
  };
}
