// One stretch of a recording, drawn to scale in time and coloured by the gate.

import { INK, begin } from "./canvas.js";
import { make } from "./dom.js";

// timeline.css has the colours. Faults and silences also stand taller, so that colour is not all.
export const KINDS = {
  open: { name: "Gate open" },
  breathing: { name: "Held for breathing" },
  fault: { name: "Fault", isAlarm: true },
  silence: { name: "No frames", isAlarm: true },
  disarmed: { name: "Disarmed" },
  edit: { name: "Edit" },
};
const [TOP, BOTTOM] = [9, 27]; // of the gate's band, in pixels; labels go below it
const LEAST_PX = 4; // of a fault or a silence, however long the recording is
const LABEL_PX = 84;
const STEPS_S = [1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 21600, 86400];

export function clockOf(course, timeS, decimals = 0) {
  const format = { hour: "2-digit", minute: "2-digit", second: "2-digit", hourCycle: "h23" };
  if (decimals) format.fractionalSecondDigits = decimals;
  return new Date(Math.round((course.start_utc_s + timeS) * 1000)).toLocaleTimeString("en-GB", format);
}

export class Lane {
  fromS = 0;
  toS = -1;
  isHeld = false;
  #course = null;
  #canvas = make("canvas");
  #head = make("div", { className: "playhead" });
  #frame = make("div", { className: "frame", hidden: true });

  constructor(id, onPoint) {
    const element = (this.element = make("div", { id, className: "lane" }, this.#canvas, this.#frame, this.#head));
    const timeAt = ({ clientX }) => {
      const { left, width } = element.getBoundingClientRect();
      return this.fromS + Math.min(Math.max((clientX - left) / width, 0), 1) * (this.toS - this.fromS);
    };
    element.onpointerdown = (event) => {
      if (event.button || !this.#course) return;
      element.setPointerCapture(event.pointerId);
      this.isHeld = true;
      onPoint(timeAt(event));
    };
    element.onpointermove = (event) => {
      if (this.#course) element.title = clockOf(this.#course, timeAt(event), 1);
      if (this.isHeld) onPoint(timeAt(event));
    };
    element.addEventListener("lostpointercapture", () => (this.isHeld = false));
    new ResizeObserver(() => this.#course && this.#draw()).observe(element);
  }

  show(course, fromS, toS) {
    [this.#course, this.fromS, this.toS] = [course, fromS, toS];
    this.#draw();
  }

  /** Move the playhead, and frame the part that another lane shows. */
  mark(timeS, other = null) {
    const percent = (s) => (100 * (s - this.fromS)) / (this.toS - this.fromS);
    this.#head.style.left = `${Math.min(Math.max(percent(timeS), 0), 100)}%`;
    this.#frame.hidden = !other;
    if (other) Object.assign(this.#frame.style, { left: `${percent(other.fromS)}%`, right: `${100 - percent(other.toS)}%` });
  }

  #draw() {
    const [pen, width] = begin(this.#canvas);
    if (!width) return;
    const { spans, moments, end_s } = this.#course;
    const x = (timeS) => ((timeS - this.fromS) / (this.toS - this.fromS)) * width;
    const style = getComputedStyle(this.element);
    const colours = Object.fromEntries(Object.keys(KINDS).map((kind) => [kind, style.getPropertyValue(`--${kind}`)]));
    const fill = (kind, ...box) => {
      pen.fillStyle = colours[kind];
      pen.fillRect(...box);
    };
    const shown = spans
      .map(([startS, kind], n) => [kind, Math.max(x(startS), 0), Math.min(x(spans[n + 1]?.[0] ?? end_s), width)])
      .filter(([, left, right]) => left <= right);

    // Many breaths can share a column of pixels, so each is filled by the share of its time.
    const filled = new Float32Array(width + 1);
    for (const kind of ["open", "breathing", "disarmed"]) {
      const shares = new Float32Array(width + 1);
      for (const [, left, right] of shown.filter((span) => span[0] === kind)) {
        for (let column = Math.floor(left); column < right; column++) shares[column] += Math.min(right, column + 1) - Math.max(left, column);
      }
      shares.forEach((share, column) => {
        filled[column] += share;
        if (share) fill(kind, column, BOTTOM - filled[column] * (BOTTOM - TOP), 1, share * (BOTTOM - TOP));
      });
    }
    for (const alarm of Object.keys(KINDS).filter((kind) => KINDS[kind].isAlarm)) {
      for (const [kind, left, right] of shown.filter((span) => span[0] === alarm)) {
        const wide = Math.max(right - left, LEAST_PX);
        const start = Math.min(left, width - wide);
        fill(kind, start, TOP - 3, wide, BOTTOM - TOP + 6);
        if (kind === "silence") for (let y = TOP; y < BOTTOM; y += 6) pen.clearRect(start, y + 1, wide, 2);
      }
    }
    for (const { kind, time_s } of moments) if (kind === "edit") fill(kind, Math.min(x(time_s), width + 1) - 1, 0, 2, TOP - 4);
    this.#label(pen, width, x);
  }

  /** Ticks fall on round times of the day. */
  #label(pen, width, x) {
    const course = this.#course;
    const stepS = STEPS_S.find((s) => x(this.fromS + s) >= LABEL_PX) ?? STEPS_S.at(-1);
    const localS = course.start_utc_s - 60 * new Date(course.start_utc_s * 1000).getTimezoneOffset();
    pen.fillStyle = INK.dim;
    for (let timeS = Math.ceil((localS + this.fromS) / stepS) * stepS - localS; timeS <= this.toS; timeS += stepS) {
      const text = clockOf(course, timeS).slice(0, stepS < 60 ? 8 : 5);
      pen.fillRect(Math.round(x(timeS)), BOTTOM, 1, 14);
      if (x(timeS) + 4 + pen.measureText(text).width < width) pen.fillText(text, x(timeS) + 4, BOTTOM + 10);
    }
  }
}
