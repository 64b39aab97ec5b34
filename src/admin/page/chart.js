// A line in a band, over the last minutes.

import { roundUp, svg } from "./text.js";

const MARGIN = { top: 14, right: 6, bottom: 20, left: 52 };
const SHORTEST_SPAN = 60;
const LONGEST_SPAN = 300;
/** The scale ends near this many times the line's peak, or the target, so that outliers do not flatten the line. */
const HEADROOM = 2;
/** Points further apart than this many seconds are not joined. */
const LONGEST_STEP = 5;

/** Splits points into the runs that have a value. */
function runs(points) {
  const all = [];
  let previous = null;
  for (const point of points) {
    if (point.value != null) {
      if (previous?.value == null || point.time - previous.time > LONGEST_STEP) all.push([]);
      all.at(-1).push(point);
    }
    previous = point;
  }
  return all;
}

function ago(seconds) {
  if (seconds === 0) return "now";
  return seconds % 60 === 0 ? `−${seconds / 60} min` : `−${seconds} s`;
}

export class Chart {
  #root;
  #tick;
  #onPoint;
  #data = null;
  #pointerX = null;

  /** `tick` writes an axis value. `onPoint` gets the point under the pointer, or null, at each drawing. */
  constructor(root, { tick, onPoint }) {
    this.#root = root;
    this.#tick = tick;
    this.#onPoint = onPoint;
    const point = (x) => {
      this.#pointerX = x;
      this.#draw();
    };
    root.addEventListener("pointermove", (event) => point(event.clientX - root.getBoundingClientRect().left));
    root.addEventListener("pointerleave", () => point(null));
    new ResizeObserver(() => this.#draw()).observe(root);
  }

  /** Each point is `{time, value, low, high}`; a null value leaves a gap. */
  show({ points, now, target }) {
    this.#data = { points: points.filter((point) => now - point.time <= LONGEST_SPAN), now, target };
    this.#draw();
  }

  #draw() {
    if (this.#data == null) return;
    const { points, now, target } = this.#data;
    const { width, height } = this.#root.getBoundingClientRect();
    const [left, right, bottom] = [MARGIN.left, width - MARGIN.right, height - MARGIN.bottom];

    const span = Math.max(SHORTEST_SPAN, now - (points[0]?.time ?? now));
    const peak = (key) => Math.max(0, ...points.map((point) => point[key] ?? 0));
    const highest = Math.min(peak("high"), Math.max(peak("value") * HEADROOM, target ?? 0)) || target || 1;
    const step = roundUp(highest / 4);
    const lines = Math.ceil((highest * 1.02) / step);
    const x = (time) => right - ((now - time) / span) * (right - left);
    const y = (value) => bottom - Math.min(1, value / (step * lines)) * (bottom - MARGIN.top);
    const across = (name, value) => svg("line", { class: name, x1: left, x2: right, y1: y(value), y2: y(value) });
    const path = (run, key) => run.map((point) => `${x(point.time).toFixed(1)} ${y(point[key]).toFixed(1)}`).join("L");

    const parts = [];
    for (let line = 0; line <= lines; line++) {
      const value = line * step;
      parts.push(across("grid", value), svg("text", { x: left - 7, y: y(value), "text-anchor": "end" }, this.#tick(value)));
    }
    for (let age = 0; age <= span; age += span < 150 ? 30 : 60) {
      const anchor = age === 0 ? "end" : "middle";
      parts.push(svg("text", { x: x(now - age), y: height - 7, "text-anchor": anchor }, ago(age)));
    }
    for (const run of runs(points)) {
      parts.push(svg("path", { class: "band", d: `M${path(run, "high")}L${path(run.toReversed(), "low")}Z` }));
      // The empty last segment makes a lone point a dot.
      parts.push(svg("path", { class: "line", d: `M${path(run, "value")}h0` }));
    }
    if (target != null && target <= step * lines) {
      parts.push(across("target", target), svg("text", { x: left + 4, y: y(target) - 7 }, "target"));
    }

    const distance = (point) => Math.abs(x(point.time) - this.#pointerX);
    const [pointed = null] = this.#pointerX == null ? [] : points.toSorted((a, b) => distance(a) - distance(b));
    if (pointed != null) {
      parts.push(svg("line", { class: "cursor", x1: x(pointed.time), x2: x(pointed.time), y1: MARGIN.top, y2: bottom }));
    }
    const marked = pointed ?? points.at(-1);
    if (marked?.value != null) parts.push(svg("circle", { cx: x(marked.time), cy: y(marked.value), r: 3.5 }));

    this.#root.replaceChildren(...parts);
    this.#onPoint(pointed);
  }
}
