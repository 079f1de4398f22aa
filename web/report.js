// The cluster report: connects the filters and the map to the state, and draws the page.
"use strict";

const MAX_OPTION_COUNT = 200; // A column with more values is filtered by a substring.

function showTooltip(found) {
  const [tip, ring, frame] = ["tip", "ring", "frame"].map(byId);
  tip.hidden = ring.hidden = !found;
  if (!found) return;
  const { row, x, y } = found;
  tip.replaceChildren(...createRowDescription(row));
  const left = Math.max(0, Math.min(x - tip.offsetWidth / 2, frame.offsetWidth - tip.offsetWidth));
  const top = y > frame.offsetHeight / 2 ? y - tip.offsetHeight - 14 : y + 14;
  Object.assign(tip.style, { left: `${left}px`, top: `${top}px` });
  Object.assign(ring.style, { left: `${x}px`, top: `${y}px` });
}

function drawViewButtons() {
  const selectView = (view) => {
    if (view === state.against) state.against = state.view;
    state.view = view;
    state.zoom = null;
  };
  byId("questions").replaceChildren(
    ...views.map((view, index) => createButton(`view-${index}`, view === state.view, () => selectView(view), view.name)),
  );
}

const getColumnLabel = ({ name, period }) => (period ? `${name}, by ${period}` : name);

function describeFilter(dimension, { code, subcluster, text }) {
  if (text) return [`${dimension.name} contains “${text}”`];
  if (!dimension.groups) return [`${getColumnLabel(dimension)}: ${getCategoryName(dimension, code)}`];
  const group = dimension.groups[code];
  return [createDot(group), group.name, subcluster === undefined ? "" : ` › ${group.subclusters[subcluster].name}`];
}

function drawFilters(rows) {
  const { filters, selection, query } = state;
  const entries = [...filters].map(([dimension, filter]) => [
    () => filters.delete(dimension),
    ...describeFilter(dimension, filter),
  ]);
  if (selection) entries.push([() => (state.selection = null), "Selected on the map"]);
  const chips = entries.map(([remove, ...label], index) => createButton(`filter-${index}`, null, remove, ...label));
  for (const chip of chips) chip.title = "Remove this filter";
  byId("filters").replaceChildren(...chips);
  document.body.classList.toggle("filtered", chips.length > 0 || query.trim() !== "");
  const total = formatCount(allRows.length, "text");
  byId("count").textContent = rows.length < allRows.length ? `${formatNumber(rows.length)} of ${total}` : total;

  const setValue = (control, value) => control.value === value || (control.value = value); // Keeps the caret.
  setValue(byId("search"), query);
  for (const [column, control] of columnControls) {
    const filter = filters.get(column);
    setValue(control, String((control.type === "search" ? filter?.text : filter?.code) ?? ""));
  }
}

let typingTimer;

// Calls `setText` on each input event. Consecutive edits share one history entry.
function bindTextInput(input, getText, setText) {
  input.oninput = () => {
    const replace = Boolean(getText()) && input.value !== "";
    setText(input.value);
    writeState(state, { replace });
    clearTimeout(typingTimer);
    typingTimer = setTimeout(update, 150);
  };
}

function createColumnControl(column) {
  const setFilter = (filter) => (filter ? state.filters.set(column, filter) : state.filters.delete(column));
  if (column.values.length > MAX_OPTION_COUNT) {
    const input = createElement("input", { type: "search", placeholder: "contains", autocomplete: "off" });
    bindTextInput(input, () => state.filters.get(column)?.text, (text) => setFilter(text && { text }));
    return input;
  }
  const options = column.values.map((_, code) => new Option(getCategoryName(column, code), code));
  const collator = new Intl.Collator(undefined, { numeric: true });
  if (!column.period) options.sort((first, second) => collator.compare(first.text, second.text));
  const onchange = ({ target }) => changeState(() => setFilter(target.value && { code: Number(target.value) }));
  return createElement("select", { onchange, autocomplete: "off" }, new Option("All", ""), ...options);
}

// The --time column is filtered by period, so its raw dates get no control.
const columnControls = new Map(
  columns
    .filter((column) => column.isBreakdown || column.name !== periodColumn?.name)
    .map((column) => [column, createColumnControl(column)]),
);

// Focuses the re-rendered control with the id of `previous`. If there is none, as after removing
// the last filter, focuses the nearest control.
function restoreFocus(previous) {
  if (previous.isConnected) return;
  const replacement = byId(previous.id);
  const fallback = byId("filters").lastElementChild ?? byId("results");
  (replacement?.disabled === false ? replacement : fallback).focus({ preventScroll: true });
}

// A panel ignores the filters of its own dimensions, so that their other categories stay selectable.
function update() {
  const { view, selection, query, zoom } = state;
  const focused = document.activeElement;
  const terms = parseSearchTerms(query);
  const searchRows = (rows) => rows.filter((row) => matchesTerms(row, terms));
  const foundRows = searchRows(selection?.rows ?? allRows);
  const rows = applyFilters(foundRows);
  drawViewButtons();
  drawFilters(rows);
  drawGroups(applyFilters(foundRows, view));
  drawTables(foundRows);
  drawTexts(rows);
  map.draw(view, rows, selection ? applyFilters(searchRows(allRows)) : rows);
  if (String(zoom) !== String(map.getZoom())) map.setZoom(zoom);
  restoreFocus(focused);
}

function setLasso(isOn) {
  byId("lasso").ariaPressed = isOn;
  byId("map-card").classList.toggle("selecting", isOn);
  map.setLasso(isOn);
  if (!isOn) mapKeyboard.hideBox();
}

// Filters that would hide `row` are removed.
function selectPoint(row) {
  state.selection = makePointSelection(row);
  if (!matchesTerms(row, parseSearchTerms(state.query))) state.query = "";
  for (const [dimension, filter] of state.filters) {
    if (!makePredicate(dimension, filter)(row)) state.filters.delete(dimension);
  }
}

byId("column-filters").append(
  ...Array.from(columnControls, ([column, control]) => createElement("label", {}, createSpan("", getColumnLabel(column)), control)),
);

let zoomTimer;
const mapCallbacks = {
  onHover: showTooltip,
  onCancel: () => setLasso(false),
  onSelectPoint: (row) => changeState(() => selectPoint(row)),
  onSelectArea(polygon) {
    mapKeyboard.hideBox();
    setTimeout(() => setLasso(false)); // After the click that ends the lasso.
    changeState(() => (state.selection = makeAreaSelection(state.view, polygon)));
  },
  onZoom(zoom) {
    state.zoom = zoom;
    byId("zoom-out").ariaDisabled = !zoom; // A disabled button would lose the focus.
    clearTimeout(zoomTimer); // Browsers limit the rate of history updates.
    zoomTimer = setTimeout(() => writeState(state, { replace: true }), 200);
  },
};
const map = new TextMap(byId("map"), mapCallbacks);
const mapKeyboard = new MapKeyboard(map, byId("map"), byId("box"), mapCallbacks);

bindTextInput(byId("search"), () => state.query, (text) => (state.query = text));
byId("lasso").onclick = ({ detail: clickCount }) => {
  setLasso(!map.lassoing);
  if (!map.lassoing || clickCount > 0) return;
  byId("map").focus();
  mapKeyboard.showBox();
};
byId("zoom-in").onclick = () => map.zoom(2);
byId("zoom-out").onclick = () => map.zoom(0.5);
darkScheme.addEventListener("change", update);
addEventListener("popstate", () => {
  byId("editor").close();
  Object.assign(state, readState());
  update();
});

const emptyRowCount = data.texts.length - allRows.length;
document.title = byId("title").textContent = data.title || "Clusters";
byId("summary").textContent = [
  `${formatCount(allRows.length, "text")}, grouped by ${formatCount(views.length, "question")}`,
  data.filters.length > 0 && `only ${data.filters.join(", ")}`,
  emptyRowCount && `${formatCount(emptyRowCount, "empty row")} left out`,
  data.truncatedCount && `${formatCount(data.truncatedCount, "long text")} shortened`,
].filter(Boolean).join(" · ");
update();
byId("trend").parentElement.scrollLeft = byId("trend").offsetWidth; // To the latest periods.
