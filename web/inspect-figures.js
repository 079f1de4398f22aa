// Model-independent UI components of the inspect panels.
"use strict";

const WORD_SEGMENTER = new Intl.Segmenter("en", { granularity: "word" });

const sum = (values) => values.reduce((total, value) => total + value, 0);
const range = (count) => Array.from({ length: count }, (_, index) => index);
const getMaxAbs = (values) => values.reduce((maxValue, value) => Math.max(maxValue, Math.abs(value)), 0);
const getTopByMagnitude = (items, count) =>
  items.toSorted((a, b) => Math.abs(b.value) - Math.abs(a.value)).slice(0, count);
const sumRows = (rows) => rows[0].map((_, column) => sum(rows.map((row) => row[column])));
const averageRows = (rows) => sumRows(rows).map((total) => total / rows.length);

const createDecimalFormatter = (digits) => (value) =>
  value
    .toFixed(digits)
    .replace(/^-(?=.*[1-9])/, "−")
    .replace("-", "");
const formatPercent = (value) => `${(100 * value).toFixed(value < 0.0995 ? 1 : 0)}%`;

const createSpan = (className, ...children) => createElement("span", { className }, ...children);
const createDiv = (className, ...children) => createElement("div", { className }, ...children);

// Formats a single token so that whitespace is visible.
const formatVisibleToken = (text) => text.replaceAll("\n", "↵").trim() || (text ? "␣" : "…");

// Colors `node` by the sign of `value` and its magnitude relative to `maxValue`.
function applyHeatColor(node, value, maxValue, tip) {
  node.classList.add("heat", value < 0 ? "against" : "for");
  node.style.setProperty("--heat", `${100 * Math.min(1, Math.abs(value) / (maxValue || 1))}%`);
  return setTooltip(node, tip);
}

function setTooltip(node, tip) {
  node.dataset.tip = tip;
  return node;
}

function createColorScale(maxValue, format, isSigned) {
  const ramp = createSpan(isSigned ? "ramp signed" : "ramp");
  return [isSigned ? format(-maxValue) : "0", ramp, format(maxValue)];
}

// Sets each segment's `word` using Unicode word boundaries.
function assignWords(prompt) {
  const segments = WORD_SEGMENTER.segment(prompt.map(({ text }) => text).join(""));
  const boundaries = new Set(Array.from(segments, ({ index }) => index));
  const words = [];
  let offset = 0;
  for (const [index, segment] of prompt.entries()) {
    const previous = prompt[index - 1];
    // A whitespace token belongs to the following word, like a token's leading space.
    const continuesWord =
      previous?.kind === segment.kind &&
      segment.kind !== "look-ahead" &&
      (!boundaries.has(offset) || previous.text === " ");
    if (!continuesWord) words.push([]);
    words.at(-1).push(segment);
    offset += segment.text.length;
  }
  return words.flatMap((word) => {
    const [{ kind, label, example }] = word;
    const text = kind === "look-ahead" ? label : formatVisibleToken(word.map(({ text }) => text).join(""));
    return word.map((segment) => ({ ...segment, word: example ? `${text} (example)` : text }));
  });
}

// Pairs `tokens` with `values`. A token with a partial character is merged into the token that
// completes it. Only segments accepted by `isTokenIncluded` are colored and ranked.
function buildSegments(tokens, values, isTokenIncluded) {
  let value = 0;
  const prompt = tokens.flatMap(({ text, kind, example }, itemIndex) => {
    value += values[itemIndex];
    if (text === "") return [];
    const label = kind === "look-ahead" ? `+${text}` : formatVisibleToken(text);
    const segment = { text, kind, example, value, label, isIncluded: isTokenIncluded(tokens[itemIndex]) };
    value = 0;
    return segment;
  });
  return assignWords(prompt);
}

const getIncludedSegments = (prompt) => prompt.filter((segment) => segment.isIncluded);
const getMaxSegmentValue = (prompt) => getMaxAbs(getIncludedSegments(prompt).map(({ value }) => value));

// Renders `prompt` with its original line breaks, coloring each token by its value.
function createTokenStrip(prompt, maxValue, format) {
  const paragraph = createElement("p", { className: "strip", dir: "auto" });
  const exampleElement = createElement("samp", {}, createElement("small", {}, "The template's few-shot example"));
  for (const { text, kind, example, value, label, isIncluded } of prompt) {
    const displayed = kind === "look-ahead" ? label : text.replaceAll("\n", "↵\n");
    // A leading space stays outside the colored span, or it would be highlighted at a line wrap.
    const space = /^ \S/.test(displayed) ? " " : "";
    const node = createSpan(kind, displayed.slice(space.length));
    const tip = `${label}  ${format(value)}`;
    if (example && !exampleElement.parentNode) paragraph.append(exampleElement);
    const parent = example ? exampleElement : paragraph;
    parent.append(space, isIncluded ? applyHeatColor(node, value, maxValue, tip) : setTooltip(node, tip));
  }
  return paragraph;
}

const createChip = (label, valueText) => createSpan("chip", createElement("bdi", {}, label), createSpan("", valueText));

// Returns the words with the largest summed token values. Identical words are merged.
function getTopWords(prompt) {
  const totals = new Map();
  for (const { word, value } of getIncludedSegments(prompt)) totals.set(word, (totals.get(word) ?? 0) + value);
  const words = Array.from(totals, ([label, value]) => ({ label, value }));
  return getTopByMagnitude(words, 4);
}

const createTopWordChips = (prompt, format) =>
  createDiv("chips", ...getTopWords(prompt).map(({ label, value }) => createChip(label, format(value))));

// Renders `parts` as bars from a common zero, with their total. Omits parts that round to zero.
function createBreakdownTable(parts, totalLabel, format) {
  const values = parts.map(({ value }) => value);
  const total = sum(values);
  const minValue = Math.min(0, total, ...values);
  const width = Math.max(1, total, ...values) - minValue;
  const createRow = ({ label, value }) => {
    const bar = createSpan(value < 0 ? "bar against" : "bar for");
    bar.style.marginLeft = `${(100 * (Math.min(value, 0) - minValue)) / width}%`;
    bar.style.width = `${(100 * Math.abs(value)) / width}%`;
    return createTableRow(
      label,
      createElement("td", { className: "track" }, bar),
      createNumberCell(format(value)),
    );
  };
  const footer = createElement("tfoot", {}, createRow({ label: totalLabel, value: total }));
  const rows = parts.filter(({ value }) => format(value) !== format(0)).map(createRow);
  return createElement("table", { className: "ledger" }, createElement("tbody", {}, ...rows), footer);
}

const createTableRow = (label, ...cells) => createElement("tr", {}, createElement("th", { scope: "row" }, label), ...cells);
const createNumberCell = (text) => createElement("td", { className: "number" }, text);
const createTableHead = (labels) =>
  createElement("thead", {}, createElement("tr", {}, ...labels.map((text) => createElement("th", {}, text))));

// Rows are heads and columns are layers. `getValue`, `isSelected` and `selectHead` take (layer, head).
function createHeadHeatmap({ layers, headCount, getValue, maxValue, format, isSelected, selectHead, markedLayers = [] }) {
  const getTickStep = (count, limit) => (count <= limit ? 1 : count <= 2 * limit ? 2 : 4);
  const createTick = (index, step, number) => createSpan("tick", index % step === 0 ? number : "");
  const createCell = (layer, head) => {
    const tip = `Layer ${layer}, head ${head}  ${format(getValue(layer, head))}`;
    const node = applyHeatColor(createSpan("cell"), getValue(layer, head), maxValue, tip);
    node.classList.toggle("chosen", isSelected(layer, head));
    node.onclick = () => selectHead(layer, head);
    return node;
  };
  const grid = createDiv("map");
  grid.style.setProperty("--columns", layers.length);
  for (const head of range(headCount)) {
    grid.append(createTick(head, getTickStep(headCount, 9), head), ...layers.map((layer) => createCell(layer, head)));
  }
  grid.append(createSpan(""));
  for (const [index, layer] of layers.entries()) {
    grid.append(createTick(index, getTickStep(layers.length, 12), layer));
    grid.lastChild.classList.toggle("marked", markedLayers.includes(layer));
  }
  const axisCaption = `Heads down, layers across${markedLayers.length ? "; a line marks those that are read" : ""}`;
  return createElement("figure", {}, grid, createElement("figcaption", { className: "muted" }, axisCaption));
}

// `options` are [value, label] pairs.
function createSelect(label, options, current, onChange) {
  const nodes = options.map(([value, text]) =>
    createElement("option", { selected: value === current }, text),
  );
  const select = createElement("select", { name: label, ariaLabel: label }, ...nodes);
  select.onchange = () => {
    onChange(options[select.selectedIndex][0]);
    document.getElementsByName(label)[0].focus(); // The panel was re-rendered.
  };
  return createElement("label", {}, label, select);
}

function showTooltip({ target, clientX, clientY }) {
  const tip = byId("tip");
  const text = target.closest("[data-tip]")?.dataset.tip;
  tip.hidden = !text;
  if (!text) return;
  tip.textContent = text;
  const limit = document.documentElement.clientWidth - tip.offsetWidth - 4;
  tip.style.left = `${Math.max(4, Math.min(clientX - tip.offsetWidth / 2, limit))}px`;
  tip.style.top = `${clientY - tip.offsetHeight - 14}px`;
}
document.addEventListener("pointermove", showTooltip);
document.addEventListener("pointerdown", showTooltip);
document.addEventListener("scroll", () => (byId("tip").hidden = true));
