// The tachometer. Its red line covers the speeds below the target.

import { number, roundUp, short, speed, svg } from "./text.js";

const CENTRE = { x: 120, y: 108 };
const RADIUS = 94;
const SWEEP = (240 * Math.PI) / 180;
const DIVISIONS = 5;

function at(share, radius) {
  const angle = (share - 0.5) * SWEEP;
  return { x: CENTRE.x + radius * Math.sin(angle), y: CENTRE.y - radius * Math.cos(angle) };
}

function arc(name, radius) {
  const [from, to] = [at(0, radius), at(1, radius)];
  return svg("path", { class: name, pathLength: 1, d: `M${from.x} ${from.y}A${radius} ${radius} 0 1 1 ${to.x} ${to.y}` });
}

export class Dial {
  #root;
  #level = arc("level", RADIUS);
  #redline = arc("redline", RADIUS + 10);
  #scale = svg("g", {});
  #value = svg("text", { class: "value", x: CENTRE.x, y: CENTRE.y });

  constructor(root) {
    this.#root = root;
    const unit = svg("text", { class: "unit", x: CENTRE.x, y: CENTRE.y + 28 }, "tok/s");
    root.append(arc("track", RADIUS), this.#level, this.#redline, this.#scale, this.#value, unit);
  }

  /** `peak` is the highest recent value, which keeps the scale still while the value moves. */
  show({ value, peak, target }) {
    const step = roundUp((Math.max(value ?? 0, peak, target) * 1.1) / DIVISIONS);
    const full = step * DIVISIONS;
    this.#level.style.strokeDasharray = `${(value ?? 0) / full} 2`;
    this.#level.classList.toggle("slow", value != null && value < target);
    this.#redline.style.strokeDasharray = `${target / full} 2`;
    this.#value.textContent = number(value);
    this.#root.setAttribute("aria-label", `${speed(value)}, against a target of ${speed(target)}`);

    const marks = Array.from({ length: DIVISIONS + 1 }, (_, index) => {
      const [outer, inner, label] = [10, 15, 28].map((inset) => at(index / DIVISIONS, RADIUS - inset));
      return [svg("line", { x1: outer.x, y1: outer.y, x2: inner.x, y2: inner.y }), svg("text", label, short(step * index))];
    });
    this.#scale.replaceChildren(...marks.flat());
  }
}
