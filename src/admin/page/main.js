// Fetches live.json once a second and shows it.

import { Chart } from "./chart.js";
import { Dial } from "./dial.js";
import { ABSENT, duration, html, number, setText, short, speed, timeOfDay, words } from "./text.js";

const REFRESH_MS = 1000;
const TIMEOUT_MS = 5000;
/** The aggregate's headline is the mean of this many seconds. */
const AGGREGATE_SECONDS = 5;

const byId = (id) => document.getElementById(id);
const sum = (numbers) => Object.values(numbers).reduce((total, value) => total + value, 0);
const traffic = (model) => sum(model.requests) + sum(model.in_flight);

/** A card with a chart, whose reading follows the pointer. */
function chartCard(id, { format, tick, describe }) {
  const card = byId(id);
  const [value, detail, plot] = ["b", ".reading span", "svg"].map((part) => card.querySelector(part));
  let headline;
  const onPoint = (point) => {
    const reading = point == null ? headline : { ...point, period: `at ${timeOfDay(point.time)}` };
    setText(value, format(reading.value));
    setText(detail, reading.value == null ? `no samples ${reading.period}` : describe(reading));
    plot.setAttribute("aria-label", `${value.textContent}, ${detail.textContent}`);
  };
  const chart = new Chart(plot, { tick, onPoint });
  return (reading, data) => {
    headline = reading;
    chart.show(data);
  };
}

function spreadCard(id, figure, { format, tick, bound }) {
  const show = chartCard(id, { format, tick, describe: ({ low, high, period }) => `median ${period}\n80% from ${bound(low)} to ${bound(high)}` });
  const reading = (spread) => ({ value: spread?.p50, low: spread?.p10, high: spread?.p90 });
  return (view, model) => {
    const points = model.history.map((second) => ({ time: second.time, ...reading(second[figure]) }));
    show({ ...reading(model.last_minute[figure]), period: "in the last minute" }, { points, now: view.time, target: view.targets[figure] });
  };
}

function aggregateCard(id) {
  const show = chartCard(id, { format: speed, tick: short, describe: ({ open, period }) => `${period}\nopen requests: ${number(open)}` });
  return (view, model) => {
    const points = model.history.map(({ time, aggregate_tokens_per_second: value, in_flight: open }) => ({ time, value, open, low: 0, high: value }));
    const latest = points.slice(-AGGREGATE_SECONDS);
    const mean = (key) => (latest.length > 0 ? sum(latest.map((point) => point[key])) / latest.length : null);
    show({ value: mean("value"), open: mean("open"), period: `in the last ${AGGREGATE_SECONDS} s` }, { points, now: view.time });
  };
}

const times = { format: duration, tick: duration, bound: duration };
const cards = [
  spreadCard("output", "output_tokens_per_second", { format: speed, tick: short, bound: number }),
  aggregateCard("aggregate"),
  spreadCard("first-token", "time_to_first_token_seconds", times),
  spreadCard("gaps", "inter_token_latency_seconds", times),
];
const dial = new Dial(byId("dial"));

function showHeader(view) {
  const { engine, hardware, precision, gpus } = view.deployment;
  const facts = [view.simulated ? "simulated engine" : engine, hardware, precision, gpus && `${gpus} × GPU`];
  setText(byId("facts"), [`v${view.toktach}`, ...facts].filter(Boolean).join(" · "));
}

function showEmpty(view) {
  const proxy = view.proxy_url.replace(/\/\/(0\.0\.0\.0|\[::\])/, `//${location.hostname}`);
  // A name goes into a shell command only if it can mean nothing else there.
  const model = view.models.map((known) => known.model).find((name) => /^[\w.:/-]+$/.test(name)) ?? "MODEL";
  const body = { model, stream: true, messages: [{ role: "user", content: "Count to fifty." }] };
  setText(byId("proxy"), proxy);
  setText(byId("command"), `curl -N ${proxy}/v1/chat/completions \\\n  -H 'Content-Type: application/json' \\\n  -d '${JSON.stringify(body)}'`);
}

/** Buttons are reused, so that focus and a click in progress survive a refresh. */
function showModels(view, shown) {
  const list = byId("models");
  while (list.children.length > view.models.length) list.lastChild.remove();
  while (list.children.length < view.models.length) list.append(html("button", { type: "button" }, html("bdi", {}), html("span", {})));
  view.models.forEach((model, index) => {
    const button = list.children[index];
    const [name, state] = button.children;
    const [stalled, open] = [sum(model.stalled), sum(model.in_flight)];
    const median = model.last_minute.output_tokens_per_second?.p50;
    const parts = [median && speed(median), open && `${open} open`, stalled && `${stalled} stalled`];
    button.value = button.title = model.model;
    button.setAttribute("aria-pressed", model === shown);
    setText(name, model.model);
    setText(state, parts.filter(Boolean).join(" · ") || "idle");
    state.className = stalled > 0 ? "bad" : "quiet";
  });
}

function showDial(view, model) {
  const { output_tokens_per_second: streamed, end_to_end_tokens_per_second: whole } = model.last_minute;
  const target = view.targets.output_tokens_per_second;
  const peak = Math.max(0, ...model.history.map((second) => second.output_tokens_per_second?.p50 ?? 0));
  dial.show({ value: streamed?.p50, peak, target });
  const streams = streamed?.samples === 1 ? "1 stream" : `${number(streamed?.samples ?? 0)} streams`;
  setText(byId("dial-note"), `${streams} timed in the last minute\ntarget ${number(target)} · end to end ${number(whole?.p50)}`);
}

function showStreams(model) {
  setText(byId("decoding"), number(model.in_flight.decoding));
  setText(byId("waiting"), number(model.in_flight.waiting));
  setText(byId("stalled"), number(sum(model.stalled)));
  setText(byId("silence"), sum(model.in_flight) > 0 ? duration(model.longest_silence_seconds) : ABSENT);
  for (const id of ["stalled", "silence"]) byId(id).classList.toggle("bad", sum(model.stalled) > 0);
}

function showCounts(id, counts, term) {
  const rows = Object.entries(counts).sort(([, a], [, b]) => b - a);
  const cells = rows.flatMap(([name, count]) => [term(name), html("dd", {}, number(count))]);
  byId(id).replaceChildren(...(cells.length > 0 ? cells : [html("dt", {}, "none")]));
}

function showRequests(view) {
  const cell = (kind, content, title = "") => html("td", { class: kind, title }, content);
  const rows = view.recent_requests.map((request) => {
    const { output_tokens_per_second: tokensPerSecond, time_to_first_token_seconds: wait } = request;
    const slow = tokensPerSecond != null && tokensPerSecond < view.targets.output_tokens_per_second;
    const late = wait > view.targets.time_to_first_token_seconds;
    const status = request.status >= 300 ? ` ${request.status}` : "";
    const estimated = request.output_count_source === "tokenizer" ? "≈" : "";
    const whole = request.streamed ? null : request.end_to_end_tokens_per_second;
    const notes = [whole && `not streamed: ${speed(whole)} end to end`, ...request.skipped.map(words)];
    return html(
      "tr",
      {},
      cell("quiet wide", timeOfDay(request.time)),
      cell("", html("bdi", {}, request.model), `${request.model} (${request.api})`),
      cell(request.outcome === "ok" ? "good" : "bad", words(request.outcome) + status, view.glossary[request.outcome]),
      cell(slow ? "number bad" : "number", number(tokensPerSecond)),
      cell(late ? "number bad" : "number", duration(wait)),
      cell("number wide", duration(request.duration_seconds)),
      cell("number wide", number(request.input_tokens)),
      cell("number wide", estimated + number(request.output_tokens), estimated && "counted by the tokenizer"),
      cell("quiet wide", notes.filter(Boolean).join(", "), request.skipped.map((reason) => view.glossary[reason]).join("\n")),
    );
  });
  byId("requests").replaceChildren(...rows);
}

function show(view, model) {
  showHeader(view);
  byId("empty").hidden = model != null;
  byId("live").hidden = model == null;
  if (model == null) return showEmpty(view);
  showModels(view, model);
  showDial(view, model);
  showStreams(model);
  for (const card of cards) card(view, model);
  showCounts("outcomes", model.requests, (outcome) => html("dt", { class: outcome === "ok" ? "" : "bad", title: view.glossary[outcome] }, words(outcome)));
  showCounts("skipped", model.skipped, (reason) => html("dt", {}, words(reason), html("small", {}, view.glossary[reason])));
  showRequests(view);
}

function showState(state, notice = "") {
  byId("pause").dataset.state = state;
  byId("pause").setAttribute("aria-pressed", state === "paused");
  setText(byId("pause"), state);
  setText(byId("notice"), notice);
  byId("notice").hidden = notice === "";
  byId("live").classList.toggle("stale", state === "offline");
}

let selected = new URLSearchParams(location.hash.slice(1)).get("model") ?? "";
let paused = false;
let latestRefresh = 0;

async function fetchView(model) {
  const reply = await fetch(`live.json?${new URLSearchParams({ model })}`, { signal: AbortSignal.timeout(TIMEOUT_MS) });
  if (!reply.ok) throw new Error(`status ${reply.status}`);
  return reply.json();
}

/** The view with the selected model's history, or the busiest one's if that model is gone. */
async function load() {
  const view = await fetchView(selected);
  const [busiest] = view.models.toSorted((a, b) => traffic(b) - traffic(a));
  if (busiest == null || traffic(busiest) === 0) return [view, null];
  const found = view.models.find((model) => model.history != null);
  if (found != null) return [view, found];
  selected = busiest.model;
  return load();
}

async function refresh() {
  const turn = ++latestRefresh;
  const loaded = await load().catch(() => null);
  if (turn !== latestRefresh) return;
  if (loaded == null) return showState("offline", "toktach is not answering, so these figures are old. Trying again.");
  show(...loaded);
  showState(paused ? "paused" : "live", loaded[0].measuring ? "" : "Measurement is switched off. Traffic passes, but is not counted.");
}

byId("models").addEventListener("click", (event) => {
  const button = event.target.closest("button");
  if (button == null) return;
  selected = button.value;
  history.replaceState(null, "", `#${new URLSearchParams({ model: selected })}`);
  refresh();
});

byId("pause").addEventListener("click", () => {
  paused = !paused;
  refresh();
});

async function keepRefreshing() {
  try {
    if (!paused && !document.hidden) await refresh();
  } finally {
    setTimeout(keepRefreshing, REFRESH_MS);
  }
}

keepRefreshing();
