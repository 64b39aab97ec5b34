// Numbers as text, and text as elements. Nothing on this page is ever parsed as markup.

export const ABSENT = "–";

const threeDigits = new Intl.NumberFormat("en", { maximumSignificantDigits: 3, roundingPriority: "morePrecision", maximumFractionDigits: 0 });
const compact = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });
const clock = new Intl.DateTimeFormat(undefined, { timeStyle: "medium", hourCycle: "h23" });

export const number = (value) => (value == null ? ABSENT : threeDigits.format(value));
export const short = (value) => compact.format(value);
export const speed = (value) => (value == null ? ABSENT : `${number(value)} tok/s`);
export const timeOfDay = (unixSeconds) => clock.format(unixSeconds * 1000);
export const words = (term) => term.replaceAll("_", " ");

export function duration(seconds) {
  if (seconds == null) return ABSENT;
  return seconds > 0 && seconds < 0.9995 ? `${number(seconds * 1000)} ms` : `${number(seconds)} s`;
}

/** The least of 1, 2, 2.5 or 5 times a power of ten that is not below `value`. */
export function roundUp(value) {
  const decade = 10 ** Math.floor(Math.log10(value));
  return decade * [1, 2, 2.5, 5, 10].find((step) => step * decade >= value);
}

function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children);
  return node;
}

export const html = (tag, attributes, ...children) => fill(document.createElement(tag), attributes, children);
export const svg = (tag, attributes, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

/** Leaves unchanged text alone, so that a selection in it survives. */
export function setText(node, text) {
  if (node.textContent !== text) node.textContent = text;
}
