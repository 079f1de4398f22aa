// The cluster report's state, and its form in the URL's fragment.
"use strict";

const SORT_ORDERS = ["file", "most-confident", "least-confident"];

const parseNumbers = (text) => (text ? text.split("_").map(Number) : []);

// Splits "1_2_some_text" into `numberCount` numbers and the remaining text.
function parseNumbersAndText(text, numberCount) {
  const parts = text.split("_");
  return [...parts.slice(0, numberCount).map(Number), parts.slice(numberCount).join("_")];
}

// The dimensions that the breakdown table can cross-tabulate with `view`. The first is the default.
const listBreakdownDimensions = (view) => [
  ...valueColumns.filter(({ isBreakdown }) => isBreakdown),
  ...views.filter((other) => other !== view),
];

// `numbers` are a view's index, and then the x and y of each vertex on its map.
function parseArea([viewIndex, ...coordinates]) {
  const isPolygon = coordinates.length >= 6 && coordinates.length % 2 === 0;
  if (!views[viewIndex] || !isPolygon || !coordinates.every(Number.isFinite)) return null;
  const polygon = Array.from({ length: coordinates.length / 2 }, (_, index) =>
    coordinates.slice(2 * index, 2 * index + 2),
  );
  return makeAreaSelection(views[viewIndex], polygon);
}

function parseZoom(numbers) {
  const ranges = [numbers.slice(0, 2), numbers.slice(2)];
  const isValid = numbers.length === 4 && ranges.every(([start, end]) => 0 <= start && start < end && end <= 100);
  return isValid ? ranges : null;
}

const makePointSelection = (row) => ({ rows: [row] });

function makeAreaSelection(view, vertices) {
  const polygon = vertices.map((vertex) => vertex.map(Math.round)); // As the URL has them.
  const rows = allRows.filter((row) => isInside(view.map[2 * row], view.map[2 * row + 1], polygon));
  return { view, polygon, rows };
}

const makeEmptyEdits = () => views.map(() => ({ names: new Map(), merges: new Map() }));

function parseEdits(parameters) {
  const edits = makeEmptyEdits();
  const isEditable = (viewIndex, cluster) => views[viewIndex]?.original.groups[cluster]?.mergedInto === null;
  for (const parameter of parameters.getAll("name")) {
    const [viewIndex, cluster, name] = parseNumbersAndText(parameter, 2);
    if (isEditable(viewIndex, cluster) && name?.trim()) edits[viewIndex].names.set(cluster, name);
  }
  for (const [viewIndex, source, target] of parameters.getAll("merge").map(parseNumbers)) {
    if (!isEditable(viewIndex, source) || !isEditable(viewIndex, target)) continue;
    const { merges } = edits[viewIndex];
    if (!merges.has(source) && resolveMerges(merges, target) !== source) merges.set(source, target);
  }
  return edits;
}

// A filter is {code}, for a view {code, subcluster}, or for a column's substring {text}.
function parseFilters(parameters) {
  const filters = new Map();
  for (const [index, code, subcluster] of parameters.getAll("group").map(parseNumbers)) {
    const dimension = dimensions[index];
    const group = dimension?.groups?.[code];
    if (group?.mergedInto === null) filters.set(dimension, group.subclusters[subcluster] ? { code, subcluster } : { code });
    else if (dimension?.values?.[code] !== undefined) filters.set(dimension, { code });
  }
  for (const [index, text] of parameters.getAll("contains").map((parameter) => parseNumbersAndText(parameter, 1))) {
    if (dimensions[index]?.values && text) filters.set(dimensions[index], { text });
  }
  return filters;
}

// Also applies the URL's edits to the views. A parameter that is invalid for this report is ignored.
function readState() {
  const parameters = new URLSearchParams(location.hash.slice(1));
  const edits = parseEdits(parameters);
  views.forEach((view, index) => applyEdits(view, edits[index]));
  const view = views[parseNumbers(parameters.get("question"))[0]] ?? views[0];
  const against = dimensions[parseNumbers(parameters.get("against"))[0]];
  const candidates = listBreakdownDimensions(view);
  const [row] = parseNumbers(parameters.get("row"));
  return {
    edits,
    view,
    against: candidates.includes(against) ? against : candidates[0],
    query: parameters.get("search") ?? "",
    filters: parseFilters(parameters), // At most one for each dimension. They persist when the view changes.
    selection: allRows.includes(row) ? makePointSelection(row) : parseArea(parseNumbers(parameters.get("area"))),
    sortOrder: SORT_ORDERS.find((order) => order === parameters.get("sort")) ?? SORT_ORDERS[0],
    showsShares: parameters.has("shares"),
    zoom: parseZoom(parseNumbers(parameters.get("zoom"))),
  };
}

// Adds a history entry, or with `replace` changes the current one.
function writeState(state, { replace = false } = {}) {
  const { edits, view, against, query, filters, selection, sortOrder, showsShares, zoom } = state;
  const parameters = new URLSearchParams();
  const addParameter = (name, ...parts) => parameters.append(name, parts.flat(2).join("_"));
  if (view !== views[0]) addParameter("question", views.indexOf(view));
  if (against !== listBreakdownDimensions(view)[0]) addParameter("against", dimensions.indexOf(against));
  if (query) addParameter("search", query);
  for (const [dimension, { code, subcluster, text }] of filters) {
    if (text) addParameter("contains", dimensions.indexOf(dimension), text);
    else addParameter("group", dimensions.indexOf(dimension), code, subcluster ?? []);
  }
  if (selection?.polygon) addParameter("area", views.indexOf(selection.view), selection.polygon);
  else if (selection) addParameter("row", selection.rows);
  if (sortOrder !== SORT_ORDERS[0]) addParameter("sort", sortOrder);
  if (showsShares) addParameter("shares", 1);
  if (zoom) addParameter("zoom", zoom.flat().map((percent) => Number(percent.toFixed(2))));
  edits.forEach(({ names, merges }, viewIndex) => {
    for (const entry of names) addParameter("name", viewIndex, entry);
    for (const entry of merges) addParameter("merge", viewIndex, entry);
  });

  const url = new URL(location);
  url.hash = parameters;
  if (url.href !== location.href) history[replace ? "replaceState" : "pushState"](null, "", url);
}

// Returns a predicate for whether a row passes `filter`.
function makePredicate(dimension, { code, subcluster, text }) {
  const { codes, subclusters } = dimension;
  if (subcluster !== undefined) return (row) => codes[row] === code && subclusters[row] === subcluster;
  let isAccepted = (other) => other === code;
  if (text) {
    const foldedText = foldText(text.trim());
    dimension.foldedValues ??= dimension.values.map(foldText);
    isAccepted = (other) => dimension.foldedValues[other].includes(foldedText);
  }
  return (row) => (Array.isArray(codes[row]) ? codes[row].some(isAccepted) : isAccepted(codes[row]));
}

// Those of `rows` that pass the filters of all dimensions but `ignoredDimensions`.
function applyFilters(rows, ...ignoredDimensions) {
  for (const [dimension, filter] of state.filters) {
    if (!ignoredDimensions.includes(dimension)) rows = rows.filter(makePredicate(dimension, filter));
  }
  return rows;
}

const state = readState();

// Applies `change` to the state, as a new entry in the browser's history.
function changeState(change) {
  change();
  writeState(state);
  update();
}
