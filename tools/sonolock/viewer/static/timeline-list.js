// A recording's holds and edits. Only the rows in view exist, since an hour has a thousand.

import { make } from "./dom.js";
import { clockOf } from "./timeline-lane.js";
import { REASONS } from "./words.js";

const ROW_PX = 22;
const FILTERS = {
  All: ["breathing", "fault", "silence", "disarmed", "edit"],
  Holds: ["breathing", "fault", "silence", "disarmed"],
  Faults: ["fault", "silence"],
  Edits: ["edit"],
};

export class MomentList {
  #course = null;
  #moments = [];
  #current = -1; // the last of them that the playhead has reached
  #chosen = -1; // several can share one result, and then the one that was clicked is current
  #index = 0;
  #rows = new Map();
  #filters = make("div", { className: "head" });
  #sheet = make("div");
  #scroller = make("div", { id: "moments", tabIndex: -1 }, this.#sheet);
  #onJump;

  constructor(onJump) {
    this.#onJump = onJump;
    this.element = make("div", { id: "moment-list" }, this.#filters, this.#scroller);
    this.#scroller.onscroll = () => this.#draw();
    new ResizeObserver(() => this.#draw()).observe(this.#scroller);
  }

  show(course) {
    this.#course = course;
    const filters = Object.entries(FILTERS).map(([name, kinds]) => {
      const moments = course.moments.filter(({ kind }) => kinds.includes(kind));
      const onclick = ({ target }) => {
        for (const filter of filters) filter.ariaPressed = filter === target;
        this.#list(moments);
      };
      return make("button", { onclick, ariaPressed: name === "All" }, `${name} ${moments.length}`);
    });
    const step = (text, ariaLabel, find) => make("button", { ariaLabel, onclick: () => this.#jump(find()) }, text);
    const previous = step("▲", "Previous in the list", () => this.#moments.findLastIndex(({ index }) => index < this.#index));
    const next = step("▼", "Next in the list", () => this.#moments.findIndex(({ index }) => index > this.#index));
    this.#filters.replaceChildren(...filters, make("span"), previous, next);
    this.#list(course.moments);
  }

  /** Follow the playhead. The list scrolls only when another row becomes current. */
  mark(index) {
    this.#index = index;
    const isChosen = this.#moments[this.#chosen]?.index === index;
    const current = isChosen ? this.#chosen : this.#moments.findLastIndex((moment) => moment.index <= index);
    if (current === this.#current) return;
    this.#current = current;
    const { scrollTop, clientHeight } = this.#scroller;
    const top = current * ROW_PX;
    if (top < scrollTop || top + ROW_PX > scrollTop + clientHeight) this.#scroller.scrollTop = top - ROW_PX;
    this.#draw();
  }

  #list(moments) {
    [this.#moments, this.#current, this.#chosen] = [moments, -1, -1];
    this.#rows.clear();
    this.#sheet.replaceChildren();
    this.#sheet.style.height = `${moments.length * ROW_PX}px`;
    this.#scroller.scrollTop = 0;
    this.mark(this.#index);
    this.#draw();
  }

  #jump(n) {
    if (n < 0) return;
    this.#chosen = n;
    this.#onJump(this.#moments[n].index);
    this.mark(this.#index);
  }

  /** A row that stays in view is kept, so that it keeps the focus or a press. */
  #draw() {
    const { scrollTop, clientHeight } = this.#scroller;
    const first = Math.max(0, Math.floor(scrollTop / ROW_PX) - 2);
    const end = Math.min(this.#moments.length, Math.ceil((scrollTop + clientHeight) / ROW_PX) + 2);
    for (const [n, row] of this.#rows) {
      if (n >= first && n < end) continue;
      row.remove();
      this.#rows.delete(n);
    }
    for (let n = end - 1; n >= first; n--) {
      if (!this.#rows.has(n)) this.#rows.set(n, this.#sheet.insertBefore(this.#row(n), this.#rows.get(n + 1) ?? null));
      this.#rows.get(n).ariaCurrent = n === this.#current;
    }
  }

  #row(n) {
    const { time_s, kind, length_s, reasons, detail, author } = this.#moments[n];
    const what = reasons ? reasons.map((code) => REASONS[code] ?? code).join(" · ") : `${detail}${author ? ` (by ${author})` : ""}`;
    const row = make(
      "button",
      { title: what, onclick: () => this.#jump(n) },
      make("time", { className: `key ${kind}` }, clockOf(this.#course, time_s, 1)),
      make("b", {}, reasons ? `${length_s.toFixed(1)} s` : ""),
      make("span", {}, what),
    );
    Object.assign(row.style, { top: `${n * ROW_PX}px`, height: `${ROW_PX}px` });
    return row;
  }
}
