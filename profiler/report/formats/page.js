// The parts of a page. Text from the profile reaches the page only as text nodes and attribute values.
"use strict";

const data = JSON.parse(document.getElementById("data").textContent);
const main = document.querySelector("main");
const COLORS = ["#2f6fd0", "#e8873a", "#2fa084", "#c4508f", "#8064c9", "#c9a227", "#3aa3c4", "#a0623a"];
const MOST_NAMED = 6;
const REST = "var(--rest)";
const WALL_COLORS = ["var(--soft)", "var(--busy)", REST, "var(--warm)"];
const OWN_COLORS = new Map([["[unexplained]", "var(--bad)"], ["unknown", REST]]);
const FIRST_ROWS = 15;
const FIRST_NESTED = 3;
const MORE_ROWS = 500;

function build(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") element[name] = value;
    else if (value !== undefined) element.setAttribute(name, value);
  }
  for (const child of children.flat(2)) if (child) element.append(child);
  return element;
}
const html = (tag, attributes = {}, ...children) => build(document.createElement(tag), attributes, children);
const svg = (tag, attributes, ...children) =>
  build(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

function scaled(value, units) {
  const [name, size] = units.findLast(([, least]) => value >= least) ?? units[0];
  const amount = value / size;
  return `${amount.toFixed(size === 1 || amount >= 99.95 ? 0 : amount >= 9.995 ? 1 : 2)} ${name}`;
}
const duration = (ns) =>
  scaled(ns, [["ns", 1], ["us", 1e3], ["ms", 1e6], ["s", 1e9], ["min", 6e10], ["h", 3.6e12]]);
const bytes = (count) => scaled(count, ["B", "KiB", "MiB", "GiB", "TiB"].map((name, i) => [name, 1024 ** i]));
const percent = (fraction) => (fraction < 0.0005 ? "<0.1%" : `${(100 * fraction).toFixed(1)}%`);
const sum = (values) => values.reduce((a, b) => a + b, 0);
const largest = (values) => values.reduce((a, b) => Math.max(a, b), 0);
const said = (topic) => data.summary.filter(([title]) => title === topic).map(([, text]) => text);
const rowsOf = (id) => data.sections.find((section) => section.id === id)?.rows ?? [];

function card(name, title, ...children) {
  const id = name.replaceAll(" ", "-");
  document.getElementById("links").append(html("a", { href: `#${id}` }, title.replace(/ \(.*/, "")));
  return main.appendChild(html("section", { id }, html("h2", {}, title), ...children));
}

function facts(...topics) {
  const lines = topics.flatMap((topic) =>
    said(topic).map((text, i) => [html("dt", {}, i ? "" : topic),
      html("dd", { class: topic.toLowerCase() }, text.replace(" +-", " \u00b1"))]));
  return lines.length ? html("dl", {}, lines) : null;
}

const stack = (parts, whole) =>
  html("div", { class: "stack" }, parts.map(({ total, color, name }) =>
    html("div", { title: name, style: `flex: 0 1 ${(100 * total) / whole}%; background: ${color}` })));

// What follows a name after two spaces is a detail of it.
function label(text) {
  const at = text.indexOf("  ");
  return at < 0 ? text : [text.slice(0, at), html("span", { class: "aside" }, text.slice(at))];
}

// parts: { name, color, figures }
const key = (parts) =>
  html("div", { class: "key" }, parts.map(({ name, color, figures = ["", ""] }) => [
    html("i", { style: `background: ${color}` }),
    html("code", { title: name }, label(name)),
    ...figures.map((figure) => html("span", {}, figure)),
  ]));

function breakdown(title, rows) {
  const sorted = rows.filter((row) => row.total > 0).sort((a, b) => b.total - a.total);
  if (!sorted.length) return null;
  const whole = sum(sorted.map((row) => row.total));
  const parts = sorted.slice(0, MOST_NAMED).map((row, i) => ({ ...row, color: OWN_COLORS.get(row.name) ?? COLORS[i] }));
  const rest = sorted.slice(MOST_NAMED);
  if (rest.length) {
    const total = sum(rest.map((row) => row.total));
    const mark = rest.some((row) => /^\D/.test(row.time)) ? "~" : "";
    parts.push({ name: `${rest.length.toLocaleString("en")} more`, total, time: mark + duration(total), color: REST });
  }
  for (const part of parts) part.figures = [part.time, percent(part.total / whole)];
  const visible = rest.filter((row) => row.total > whole / 100).map((row) => ({ ...row, color: REST }));
  const segments = [...parts.slice(0, MOST_NAMED), ...visible];
  segments.push({ total: whole - sum(segments.map((row) => row.total)), color: REST });
  return html("div", {}, html("h3", {}, title), stack(segments, whole), key(parts));
}

// One bar whose parts add up to a whole.
function division(id, title, parts, colors = COLORS) {
  const whole = sum(parts.map((part) => part.total));
  if (!whole) return null;
  const drawn = parts.map((part, i) => ({ ...part, color: OWN_COLORS.get(part.name) ?? colors[i], figures: [part.time, percent(part.total / whole)] }));
  return html("div", { id, class: "division" }, html("h3", {}, title), stack(drawn, whole), key(drawn));
}

function verdict() {
  const remedies = said("Remedy");
  const advice = said("Advice").map((text, i) => html("li", {},
    html("b", {}, text.slice(0, text.indexOf(":") + 1)), text.slice(text.indexOf(":") + 1), html("p", {}, remedies[i])));
  const parts = [
    facts("Job", "Failure", "Warning", "Waiting", "Quiet", "Last", "Step", "Verdict", "Change", "Ranks"),
    division("step", "A step", data.step),
    advice.length && html("ol", { id: "advice" }, advice),
  ];
  if (parts.some(Boolean)) card("verdict", "Verdict", parts).firstChild.remove();
}

// The least duration of a histogram's bucket: there are 16 to each power of two.
const bucketStart = (bucket) => (bucket < 16 ? bucket : (16 + (bucket % 16)) * 2 ** ((bucket >> 4) - 1));

function histogram(pairs, width, height, most) {
  const pad = Math.max(0, (most - (pairs.at(-2) - pairs[0] + 1)) >> 1);
  const first = Math.max(0, pairs[0] - pad);
  const step = Math.ceil((pairs.at(-2) + pad + 1 - first) / most);
  const weights = new Array(most).fill(0);
  for (let i = 0; i < pairs.length; i += 2) weights[Math.floor((pairs[i] - first) / step)] += pairs[i + 1];
  const top = largest(weights);
  const bar = width / most;
  const outline = weights.map((weight, i) =>
    weight ? `M${i * bar} ${height}v-${Math.max(1.5, (height * weight) / top)}h${bar * 0.8}V${height}z` : "");
  const shapes = [svg("line", { x2: width, y1: height, y2: height }), svg("path", { d: outline.join("") })];
  return { shapes, at: (fraction) => bucketStart(first + Math.round(fraction * most) * step) };
}

const axis = (width, y, word) =>
  [0, 0.25, 0.5, 0.75, 1].map((at) =>
    svg("text", { x: at * width, y, "text-anchor": at ? (at < 1 ? "middle" : "end") : "start" }, word(at)));

function toggleDetail(line, row) {
  if (line.nextSibling?.className === "detail") return line.nextSibling.remove();
  const plot = row.histogram.length ? histogram(row.histogram, 640, 110, 64) : null;
  const chart = plot && svg("svg", { class: "chart", viewBox: "0 0 640 130" },
    plot.shapes, axis(640, 126, (at) => duration(plot.at(at))));
  line.after(html("tr", { class: "detail" }, html("td", { colspan: line.cells.length }, row.full ?? row.name, chart)));
}

// A row's cells are pairs of a text and the value to sort by. Column 0 is its name.
const cellText = (row, column) => (column ? row.cells[2 * column - 2] : row.name);
const cellValue = (row, column) => (cellText(row, column) ? row.cells[2 * column - 1] : -1);

function tableLine(row, columns, drawn) {
  const spark = row.histogram.length > 0 && svg("svg", { width: 80, height: 17 }, histogram(row.histogram, 80, 16, 20).shapes);
  const line = html("tr", {
    class: row.nested && "nested",
    tabindex: 0,
    onclick: () => void toggleDetail(line, row),
    onkeydown: (event) => void (event.key === "Enter" && toggleDetail(line, row)),
  }, columns.map((column) => html("td", {}, column ? cellText(row, column) : label(row.name))), drawn && html("td", {}, spark));
  return line;
}

// Nested rows stay under their owner, through sorting and searching.
function arrange(rows, words, { column, sign }) {
  const matches = (row) => {
    row.text ??= `${row.name} ${row.full ?? ""}`.toLowerCase();
    return words.every((word) => row.text.includes(word));
  };
  const order = (a, b) => sign * (column ? cellValue(a, column) - cellValue(b, column) : a.name.localeCompare(b.name));
  const groups = [];
  for (const row of rows) {
    if (row.nested) groups.at(-1).children.push(row);
    else groups.push({ row, children: [] });
  }
  if (sign) groups.sort((a, b) => order(a.row, b.row));
  return groups.flatMap(({ row, children }) => {
    const kept = matches(row) ? children : children.filter(matches);
    return matches(row) || kept.length ? [row, ...(sign ? kept.sort(order) : kept)] : [];
  });
}

// Returns the function that redraws the table for a search. Only rows that are asked for become elements.
function table({ id, title, columns: titles, rows }) {
  const columns = [...titles.keys()].filter((column) => !column || rows.some((row) => cellText(row, column)));
  const drawn = rows.some((row) => row.histogram.length);
  const state = { words: [], limit: FIRST_ROWS, column: 0, sign: 0 };
  const body = html("tbody");
  const tally = html("small");
  const more = html("button", { class: "more", onclick: () => draw({ limit: state.limit + MORE_ROWS }) });
  const heads = columns.map((column) => html("th", {}, html("button", {
    onclick: () => draw({ column, sign: state.column === column && state.sign ? -state.sign : column ? -1 : 1 }),
  }, titles[column].replace("+-", "\u00b1"))));
  const head = html("thead", {}, html("tr", {}, heads, drawn && html("th", {}, "Histogram")));
  const section = card(id, title, html("div", { class: "scroll" }, html("table", {}, head, body)), more);
  section.firstChild.append(tally);

  function draw(change) {
    const found = arrange(rows, Object.assign(state, change).words, state);
    let nested = 0; // at first, a call shows only its largest kernels, so that other calls get their turn
    const brief = (row) => (nested = row.nested ? nested + 1 : 0) <= FIRST_NESTED;
    const shown = (state.limit > FIRST_ROWS ? found : found.filter(brief)).slice(0, state.limit);
    const left = found.length - shown.length;
    body.replaceChildren(...shown.map((row) => tableLine(row, columns, drawn)));
    heads.forEach((cell, i) => {
      if (state.sign && columns[i] === state.column) cell.setAttribute("aria-sort", state.sign > 0 ? "ascending" : "descending");
      else cell.removeAttribute("aria-sort");
    });
    const of = state.words.length ? `${found.length.toLocaleString("en")} of ` : "";
    tally.textContent = `${of}${rows.length.toLocaleString("en")} ${rows.length === 1 ? "row" : "rows"}`;
    more.textContent = left > MORE_ROWS ? `Show ${MORE_ROWS} more` : `Show the other ${left}`;
    more.hidden = left <= 0;
  }
  draw({});
  return draw;
}

const processName = ({ rank, pid, host }) => `${rank >= 0 ? `rank ${rank}` : `pid ${pid}`} on ${host}`;

function ranks() {
  const processes = data.profile.processes.slice().sort((a, b) => a.rank - b.rank || a.pid - b.pid);
  if (processes.length < 2) return;
  const accounts = new Map(processes.map((row) => [`${row.host} ${row.pid}`, []]));
  for (const gpu of data.profile.gpus) if (gpu.busy_ns) accounts.get(`${gpu.host} ${gpu.pid}`)?.push(gpu);
  for (const row of processes) {
    const gpus = accounts.get(`${row.host} ${row.pid}`);
    const busy = gpus.map((gpu) => gpu.busy_ns);
    const sources = [...new Set(gpus.map((gpu) => gpu.busy_source || "prediction"))].join(", ");
    row.busy = Math.min(busy.length ? sum(busy) / busy.length : row.gpu_ns, row.wall_ns || Infinity);
    const isMeasured = gpus.some((gpu) => gpu.busy_source); // then collectives behind other work are no waiting
    row.waiting = Math.min(isMeasured ? sum(gpus.map((gpu) => gpu.waiting_ns)) / busy.length : row.collective_ns, row.busy);
    row.said = busy.length ? `GPU busy ~${duration(row.busy - row.waiting)} (${sources})` : row.gpu_ns ? `${row.gpu_mark}${duration(row.gpu_ns)} of GPU work` : "";
  }
  const whole = largest(processes.map((row) => Math.max(row.wall_ns, row.busy)));
  if (!whole) return;
  const kinds = [
    { name: "GPU busy", color: COLORS[0], of: (row) => row.busy - row.waiting },
    { name: "Collectives, with their waiting", color: COLORS[1], of: (row) => row.waiting },
    { name: "The rest of the wall time", color: REST, of: (row) => Math.max(row.wall_ns - row.busy, 0) },
  ].filter((kind) => processes.some(kind.of));
  const lines = processes.map((row) => [
    html("code", {}, processName(row)),
    stack(kinds.map((kind) => ({ ...kind, total: kind.of(row) })), whole),
    html("span", {}, row.said),
  ]);
  card("ranks", "Ranks", html("div", { class: "ranks" }, lines), html("p", {}, key(kinds)));
}

// A point is the most that was held since the point before it.
function memoryChart() {
  const byOwner = new Map();
  for (const point of data.profile.memory) {
    const name = `GPU ${point.gpu}${data.profile.processes.length > 1 ? `, ${processName(point)}` : ""}`;
    if (!byOwner.has(name)) byOwner.set(name, []);
    byOwner.get(name).push(point);
  }
  const curves = [...byOwner].map(([name, points]) => ({ name, points, peak: largest(points.map((point) => point.bytes)) }))
    .sort((a, b) => b.peak - a.peak).slice(0, MOST_NAMED);
  if (!curves[0]?.peak) return null;
  const end = largest(data.profile.memory.map((point) => point.at_ns)) || 1;
  const y = (held) => 150 - (134 * held) / curves[0].peak;
  const paths = curves.map((curve, i) => {
    Object.assign(curve, { color: COLORS[i], figures: ["peak", bytes(curve.peak)] });
    const steps = curve.points.sort((a, b) => a.at_ns - b.at_ns).map((point) => `V${y(point.bytes)}H${(640 * point.at_ns) / end}`);
    return svg("path", { d: `M0 150${steps.join("")}V150`, stroke: curve.color, "stroke-width": 1.5, fill: curve.color, "fill-opacity": 0.12 / curves.length });
  });
  const levels = [0.5, 1].map((part) => part * curves[0].peak).map((level) =>
    [svg("line", { x2: 640, y1: y(level), y2: y(level) }),
      svg("text", { x: 636, y: y(level) - 4, "text-anchor": "end" }, bytes(level))]);
  const title = `Memory over time${byOwner.size > curves.length ? `: the ${curves.length} largest of ${byOwner.size}` : ""}`;
  return html("div", {}, html("h3", {}, title),
    svg("svg", { class: "chart", viewBox: "0 0 640 170" }, paths, levels, axis(640, 166, (at) => (at ? duration(at * end) : "0"))), key(curves));
}

// One strip for each figure, on one axis of time, with a line where the run slowed.
function course() {
  const { tracks, from, to, changes } = data.course;
  const marks = changes.filter(({ kind }) => kind === "slower");
  const strip = ({ title, top, heights }, i) => [
    html("div", {}, title, html("small", {}, `0 to ${top}`)),
    svg("svg", { viewBox: `0 0 ${heights.length} 1`, preserveAspectRatio: "none", role: "img", "aria-label": title },
      svg("path", { d: `M0 1${heights.map((height) => `V${1 - height}h1`).join("")}V1z`, fill: COLORS[i % COLORS.length] }),
      marks.map(({ at_ns }) => (heights.length * (at_ns - from)) / (to - from)).map((x) => svg("line", { x1: x, x2: x, y2: 1 }))),
  ];
  const times = [0, 0.25, 0.5, 0.75, 1].map((at) => html("small", {}, duration(from + at * (to - from))));
  if (!tracks.length) return;
  card("course", "Over time", facts("Energy"),
    html("div", { class: "strips" }, tracks.map(strip), html("div"), html("p", {}, times)));
}
