// The cluster report's list of texts, and its export.
"use strict";

const PAGE_SIZE = 25;

let listedRows = []; // All that pass the filters; the list shows the first of them.

// Returns the confidence, runner-up cluster and answers of `row` in the current view.
function listReasons(row) {
  const { view } = state;
  if (getGroup(view, row).isNonAnswer) return [];
  const runnerUp = view.groups[view.mergeTargets[view.secondClusters[row]]];
  const answers = view.answers[row].map(([word, percent]) => `${word} ${percent || "<1"}%`);
  return [
    `confidence ${view.confidences[row]}%`,
    runnerUp && runnerUp !== getGroup(view, row) && `runner-up: ${runnerUp.name}`,
    answers.length > 0 && `answers: ${answers.join(", ")}`,
  ].filter(Boolean);
}

function createRowDescription(row) {
  const createClusterFact = (view) => {
    const group = getGroup(view, row);
    const { name } = getSubcluster(view, row);
    const suffix = view === state.view && name !== group.name ? ` › ${name}` : "";
    return createSpan("", createDot(group), group.name + suffix);
  };
  const facts = [
    ...views.map(createClusterFact),
    createSpan("", `id ${data.ids[row]}`),
    ...valueColumns.map((column) => createSpan("", `${column.name}: ${getCellText(column, row)}`)),
  ];
  const text = createElement("p", { className: "text", dir: "auto" });
  for (const part of highlightTerms(data.texts[row], parseSearchTerms(state.query))) text.append(part);
  return [
    text,
    createElement("div", { className: "facts" }, ...facts),
    createElement("div", { className: "facts reasons" }, ...listReasons(row).map((reason) => createSpan("", reason))),
  ];
}

// Lists `count` more of `listedRows`, and returns the first new item.
function appendTexts(count) {
  const list = byId("texts");
  const start = list.children.length;
  list.append(...listedRows.slice(start, start + count).map((row) => createElement("li", {}, ...createRowDescription(row))));
  byId("more").hidden = list.children.length === listedRows.length;
  return list.children[start];
}

function drawTexts(rows) {
  const { sortOrder, view } = state;
  const sign = { "most-confident": -1, "least-confident": 1 }[sortOrder];
  listedRows = sign ? rows.toSorted((first, second) => sign * (view.confidences[first] - view.confidences[second])) : rows;
  byId("sort").value = sortOrder;
  byId("export").disabled = rows.length === 0;
  byId("texts").replaceChildren();
  byId("results").scrollTop = 0;
  byId("nothing").hidden = rows.length > 0;
  appendTexts(PAGE_SIZE);
}

// As in src/io/csv.cpp, an apostrophe precedes a text that a spreadsheet would evaluate as a formula.
function formatCsvField(value) {
  const text = String(value);
  const isFormula = /^[ \t\r\n]*[=+\-@]/.test(text) && !/^[+-][\d.]+$/.test(text);
  return `"${isFormula ? "'" : ""}${text.replaceAll('"', '""')}"`;
}

function formatCsv(rows) {
  const fields = [
    ["id", (row) => data.ids[row]],
    ["text", (row) => data.texts[row]],
    ...valueColumns.map((column) => [column.name, (row) => getCellText(column, row)]),
    ...views.flatMap((view) => {
      const suffix = views.length > 1 ? `: ${view.question}` : "";
      return [
        [`cluster${suffix}`, (row) => view.clusters[row]],
        [`cluster_name${suffix}`, (row) => getGroup(view, row).name],
        [`subcluster_name${suffix}`, (row) => getSubcluster(view, row).name],
        [`confidence${suffix}`, (row) => view.confidences[row] / 100],
      ];
    }),
  ];
  const records = [fields.map(([name]) => name), ...rows.map((row) => fields.map(([, getValue]) => getValue(row)))];
  return `\ufeff${records.map((record) => `${record.map(formatCsvField).join(",")}\r\n`).join("")}`;
}

byId("sort").onchange = ({ target }) => changeState(() => (state.sortOrder = target.value));
byId("export").onclick = () => {
  update(); // A search that was just typed may not be applied yet.
  downloadFile("selection.csv", "text/csv", formatCsv(listedRows));
};
byId("more").onclick = () => {
  const item = appendTexts(4 * PAGE_SIZE);
  item.tabIndex = -1;
  item.focus();
};
