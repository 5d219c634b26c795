// Asks for status.json each second, and keeps the history itself. Text from the server goes only
// into textContent.
"use strict";

const SAMPLES = 600;
const WORKERS_SHOWN = 32;
const PLOTS = { loss: "Loss", gradient_norm: "Gradient norm", rate: "Learning rate", speed: "Steps a second" };
const cards = new Map();

const clone = (id) => document.getElementById(id).content.firstElementChild.cloneNode(true);
const count = (value) => Number(value).toLocaleString("en");
const number = (value) => (Math.abs(value) >= 1e4 && Math.abs(value) < 1e9 ? count(Math.round(value)) : String(Number(value.toPrecision(4))));

function bytes(value) {
  const power = Math.min(Math.floor(Math.log2(Math.max(value, 1)) / 10), 4);
  return `${Number((value / 1024 ** power).toFixed(1))} ${["B", "KiB", "MiB", "GiB", "TiB"][power]}`;
}

function duration(seconds) {
  if (seconds < 120) return `${Math.round(seconds)} s`;
  return seconds < 7200 ? `${Math.round(seconds / 60)} min` : `${Math.round(seconds / 3600)} h`;
}

function plot(figure, samples, field) {
  const known = samples.filter((sample) => Number.isFinite(sample[field]));
  figure.querySelector("b").textContent = known.length ? number(known.at(-1)[field]) : "–";
  if (known.length < 2) return;
  const values = known.map((sample) => sample[field]);
  const [low, high] = [Math.min(...values), Math.max(...values)];
  const span = known.at(-1).time - known[0].time;
  const points = known.map((sample) => [100 * ((sample.time - known[0].time) / span), high > low ? 95 - (90 * (sample[field] - low)) / (high - low) : 50]);
  figure.querySelector("polyline").setAttribute("points", points.join(" "));
  figure.querySelector("small").textContent = `${number(low)} to ${number(high)} over ${duration(span)}`;
}

function listWorkers(table, workers) {
  workers.sort((a, b) => b.connected - a.connected || b.awaited - a.awaited || b.lag - a.lag);
  const rows = workers.slice(0, WORKERS_SHOWN).map((worker) => [worker.id, worker.awaited ? "awaited" : worker.connected ? "connected" : "away", ...[worker.sequence, worker.lag, worker.staleness].map(count)]);
  if (workers.length > WORKERS_SHOWN) rows.push([`and ${count(workers.length - WORKERS_SHOWN)} more`]);
  table.hidden = rows.length === 0;
  table.tBodies[0].replaceChildren();
  for (const cells of rows) {
    const row = table.tBodies[0].insertRow();
    for (const text of cells) row.insertCell().textContent = text;
  }
}

function facts(session) {
  const [mode] = Object.keys(session.settings.mode);
  return [
    `step ${count(session.step)}`,
    mode === "asynchronous" ? "async" : mode,
    session.parameter_count > 0 && `${count(session.parameter_count)} parameters`,
    session.row_count > 0 && `${count(session.row_count)} rows`,
    bytes(session.bytes),
    session.dropped > 0 && `${count(session.dropped)} gradients dropped`,
    "checkpoint_age" in session ? `checkpoint ${duration(session.checkpoint_age)} ago` : "in memory alone",
  ].filter(Boolean).join(" · ");
}

function cardOf(session, time) {
  let card = cards.get(session.name);
  if (!card || card.incarnation !== session.incarnation || time < card.samples.at(-1).time) {
    card = { element: clone("session"), incarnation: session.incarnation, samples: [], figures: {} };
    card.element.querySelector("h2").textContent = session.name;
    for (const [field, title] of Object.entries(PLOTS)) {
      card.figures[field] = card.element.querySelector(".plots").appendChild(clone("plot"));
      card.figures[field].querySelector("span").textContent = title;
    }
    cards.set(session.name, card);
  }
  return card;
}

function showSession(session, time) {
  const { element, samples, figures } = cardOf(session, time);
  const last = samples.at(-1);
  const { loss, gradient_norm, rate, step } = session;
  const speed = last && Math.max(step - last.step, 0) / (time - last.time);
  if (samples.push({ time, step, loss, gradient_norm, rate, speed }) > SAMPLES) samples.shift();
  element.querySelector(".problem").textContent = session.damage || (session.diverged ? "Diverged: a parameter has saturated." : "");
  element.querySelector(".facts").textContent = session.damage ? "" : facts(session);
  for (const field in figures) plot(figures[field], samples, field);
  listWorkers(element.querySelector("table"), session.workers);
  return element;
}

function show({ server, sessions, next_page_token }) {
  document.getElementById("server").textContent = [
    `version ${server.version}`,
    `up ${duration(server.uptime)}`,
    `${bytes(server.memory_used)} of ${bytes(server.memory_limit)}`,
    `${count(server.streams)} streams`,
  ].join(" · ");
  const elements = sessions.map((session) => showSession(session, server.uptime));
  const main = document.querySelector("main");
  if (elements.length !== main.children.length || elements.some((each, i) => each !== main.children[i])) main.replaceChildren(...elements);
  for (const [name, card] of cards) if (!card.element.isConnected) cards.delete(name);
  const more = document.getElementById("more");
  more.hidden = !next_page_token;
  more.href = `?after=${encodeURIComponent(next_page_token)}`;
}

async function refresh() {
  const notice = document.getElementById("notice");
  try {
    // Not a relative address, which fails if this page's own has a password in it.
    const address = new URL(`status.json${location.search}`, location.origin + location.pathname);
    const response = await fetch(address, { signal: AbortSignal.timeout(30000) });
    if (!response.ok) throw new Error(`it answered ${response.status}`);
    const status = await response.json();
    show(status);
    notice.textContent = status.sessions.length ? "" : "There are no sessions yet.";
  } catch (error) {
    notice.textContent = `The server cannot be reached (${error.message}). Trying again.`;
  }
  setTimeout(refresh, 1000);
}

refresh();
