// The cluster report's tables: the changes since the clusters were saved, the breakdown and the trend.
"use strict";

const MAX_CATEGORY_COUNT = 50; // On each side of a table.
const MAX_PERIOD_COUNT = 120;

const createHeading = (scope, ...children) => createElement("th", { scope }, ...children);
const createTableRow = (...cells) => createElement("tr", {}, ...cells);

function drawChanges() {
  const { view } = state;
  byId("changes-card").hidden = byId("headline").hidden = !view.earlierRowCount;
  if (!view.earlierRowCount) return;
  const entries = listGroups(view).map((group) => ({ group, change: computeChange(view, group) }));
  entries.sort((first, second) => second.change - first.change);
  const maxChange = Math.max(1, ...entries.map(({ change }) => Math.abs(change)));
  const createSizeCell = (size, total) => createElement("td", { className: "size" }, `${formatNumber(size)} · ${formatShare(size, total)}`);
  const tableRows = entries.map(({ group, change }) => {
    const filter = [view, { code: group.cluster }];
    const label = [createDot(group), group.name, ...createBadges(group)];
    const bar = createSpan(`change-bar ${change > 0 ? "rise" : "fall"}`);
    return createTableRow(
      createHeading("row", createFilterButton(`change-${group.cluster}`, [filter], ...label)),
      createSizeCell(group.earlierSize, view.earlierRowCount),
      createSizeCell(group.size, allRows.length),
      createElement("td", {}, formatChange(change)),
      createElement("td", {}, setCssVariables(bar, { size: `${(50 * Math.abs(change)) / maxChange}%` })),
    );
  });
  byId("changes").tBodies[0].replaceChildren(...tableRows);

  const saved = entries.filter(({ group }) => !group.isNew);
  const newCount = entries.length - saved.length;
  const describeEntry = ({ group, change }) => `${group.name}, ${formatChange(change)}`;
  byId("headline").textContent = [
    saved[0]?.change >= 0.05 && `Rose most: ${describeEntry(saved[0])}`,
    saved.at(-1)?.change <= -0.05 && `Fell most: ${describeEntry(saved.at(-1))}`,
    newCount > 0 ? formatCount(newCount, "new cluster") : "No new cluster",
  ].filter(Boolean).join(" · ");
}

// Fills `table` with the number of `rows` for each cluster and each of `codes` of `dimension`. A cell's
// CSS variable --level is its value in percent of the greatest. Returns the number of omitted clusters.
function drawCountTable(table, rows, dimension, codes) {
  const { view, showsShares } = state;
  const allGroups = listGroups(view);
  const groups = allGroups.slice(0, MAX_CATEGORY_COUNT);
  const positions = new Map(codes.map((code, position) => [code, position]));
  const counts = view.groups.map(() => codes.map(() => 0));
  const totals = codes.map(() => 0);
  for (const row of rows) {
    for (const code of getCodes(dimension, row)) {
      const position = positions.get(code);
      if (position === undefined) continue;
      ++counts[view.clusters[row]][position];
      ++totals[position];
    }
  }

  const getValue = (count, position) => (showsShares ? count / (totals[position] || 1) : count);
  const maxValue = Math.max(...groups.flatMap(({ cluster }) => counts[cluster].map(getValue))) || 1;
  const createCell = ({ cluster, name }, code, position) => {
    const count = counts[cluster][position];
    const share = formatShare(count, totals[position]);
    const filters = [[view, { code: cluster }], [dimension, { code }]];
    const label = count === 0 ? "·" : showsShares ? share : formatNumber(count);
    const button = createFilterButton(`${table.id}-${cluster}-${code}`, filters, label);
    button.disabled = count === 0 && button.ariaPressed !== "true";
    button.tabIndex = -1;
    button.title = `${name}, ${getCategoryName(dimension, code)}: ${formatCount(count, "text")}, ${share}`;
    return createElement("td", {}, setCssVariables(button, { level: `${(100 * getValue(count, position)) / maxValue}%` }));
  };
  const tableRows = groups.map((group) => {
    const cells = codes.map((code, position) => createCell(group, code, position));
    const tableRow = createTableRow(createHeading("row", createDot(group), group.name), ...cells);
    return setCssVariables(tableRow, { color: group.color });
  });
  const headings = codes.map((code) => createHeading("col", createSpan("", getCategoryName(dimension, code))));
  const totalCells = totals.map((total) => createElement("td", {}, formatNumber(total)));
  table.replaceChildren(
    createElement("thead", {}, createTableRow(createElement("td"), ...headings)),
    createElement("tbody", {}, ...tableRows),
    createElement("tfoot", {}, createTableRow(createHeading("row", "All texts"), ...totalCells)),
  );
  // The table is one tab stop.
  const tabStop = table.querySelector("button[aria-pressed=true]") ?? table.querySelector("button:enabled");
  if (tabStop) tabStop.tabIndex = 0;
  return allGroups.length - groups.length;
}

const describeOmitted = (count, noun) => (count > 0 ? ` Not shown: ${formatCount(count, noun)}.` : "");

function drawBreakdown(rows) {
  const { view, against } = state;
  const allCodes = against.groups ? listGroups(against).map(({ cluster }) => cluster) : [...against.values.keys()];
  const codes = allCodes.slice(0, MAX_CATEGORY_COUNT);
  const omittedCount = drawCountTable(byId("cross"), applyFilters(rows, view, against), against, codes);
  byId("against").replaceChildren(
    ...listBreakdownDimensions(view).map((other) => new Option(other.name, dimensions.indexOf(other), false, other === against)),
  );
  byId("cross-omitted").textContent =
    describeOmitted(omittedCount, "smaller cluster") + describeOmitted(allCodes.length - codes.length, "rarer value");
}

function drawTrend(rows) {
  const { name, period, values } = periodColumn;
  const codes = [...values.keys()].slice(-MAX_PERIOD_COUNT);
  const omittedCount = drawCountTable(byId("trend"), applyFilters(rows, state.view, periodColumn), periodColumn, codes);
  byId("trend").classList.toggle("dense", codes.length > 7);
  byId("trend-title").textContent = `Trend: ${name}, by ${period}`;
  byId("trend-omitted").textContent =
    describeOmitted(omittedCount, "smaller cluster") + describeOmitted(values.length - codes.length, `earlier ${period}`);
}

// `rows` match both the search query and the scatter plot's selection.
function drawTables(rows) {
  drawChanges();
  if (state.against) drawBreakdown(rows);
  if (periodColumn) drawTrend(rows);
  for (const checkbox of document.querySelectorAll(".shares")) checkbox.checked = state.showsShares;
}

// An arrow key moves the focus to the nearest enabled cell in its direction.
function moveCellFocus(event) {
  const direction = ARROW_DIRECTIONS[event.key];
  if (!direction || event.altKey || event.metaKey) return;
  event.preventDefault();
  const getPosition = ({ parentElement: cell }) => [cell.cellIndex, -cell.parentElement.rowIndex];
  const [originX, originY] = getPosition(event.target);
  let nearest = event.target;
  let minCost = Infinity;
  for (const button of event.currentTarget.querySelectorAll("button:enabled")) {
    const [x, y] = getPosition(button);
    const along = (x - originX) * direction[0] + (y - originY) * direction[1];
    const across = Math.abs((x - originX) * direction[1] + (y - originY) * direction[0]);
    // Up and down visit every table row, and left and right stay in one, so that all cells can be reached.
    const cost = direction[1] ? along * MAX_PERIOD_COUNT + across : across === 0 ? along : Infinity;
    if (along > 0 && cost < minCost) [nearest, minCost] = [button, cost];
  }
  nearest.focus();
}

for (const table of ["cross", "trend"].map(byId)) {
  table.onkeydown = moveCellFocus;
  table.addEventListener("focusin", ({ target }) => {
    for (const button of table.querySelectorAll('[tabindex="0"]')) button.tabIndex = -1;
    target.tabIndex = 0;
  });
}
for (const checkbox of document.querySelectorAll(".shares")) {
  checkbox.onchange = () => changeState(() => (state.showsShares = checkbox.checked));
}
byId("against").onchange = ({ target }) => changeState(() => (state.against = dimensions[target.value]));
byId("cross-card").hidden = !state.against;
byId("trend-card").hidden = !periodColumn;
