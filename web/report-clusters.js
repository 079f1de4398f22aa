// The cluster report's tree of clusters, and the dialog that renames and merges them.
"use strict";

function createSubclusterList(group, matchingCounts, isFiltered) {
  const { view } = state;
  const items = group.subclusters.map(({ name, size, cohesion, words }, subcluster) => {
    const button = createFilterButton(
      `subcluster-${group.cluster}-${subcluster}`,
      [[view, { code: group.cluster, subcluster }]],
      createSpan("", name),
      createSpan("size", `${isFiltered ? `${formatNumber(matchingCounts[subcluster])} of ` : ""}${formatNumber(size)}`),
    );
    button.title = [`cohesion ${cohesion}%`, ...words].join(" · ");
    return createElement("li", {}, button);
  });
  return setCssVariables(createElement("ol", { className: "subclusters" }, ...items), { color: group.color });
}

// `matchingCounts` has the number of rows of each subcluster that pass the other filters.
function createGroupItem(group, matchingCounts, isFiltered, maxSize) {
  const { view, filters } = state;
  const { cluster, size, cohesion } = group;
  const isSelected = filters.get(view)?.code === cluster;
  const matchingCount = matchingCounts.reduce((sum, count) => sum + count, 0);
  const statistics = [
    `no. ${cluster}`,
    size > 1 && cohesion !== null && !group.isNonAnswer && `cohesion ${cohesion}%`,
    view.earlierRowCount > 0 && !group.isNew && formatChange(computeChange(view, group)),
  ];
  const button = createFilterButton(
    `group-${cluster}`,
    [[view, { code: cluster }]],
    createElement("b", {}, createDot(group), group.name),
    createSpan(
      "size",
      isFiltered
        ? `${formatNumber(matchingCount)} of ${formatNumber(size)}`
        : `${formatNumber(size)} · ${formatShare(size, allRows.length)}`,
    ),
    setCssVariables(createSpan("bar"), {
      color: group.color,
      size: `${(100 * size) / maxSize}%`,
      matching: `${(100 * matchingCount) / (size || 1)}%`,
    }),
    createSpan("statistics", statistics.filter(Boolean).join(" · "), ...createBadges(group)),
    createSpan("words", group.words.join(" · ")),
    ...group.examples.slice(0, isSelected ? undefined : 1).map((row) => createSpan("example", `“${data.texts[row]}”`)),
  );
  button.className = "group";
  const item = createElement("li", {}, button);
  if (group.subclusters.length > 1) item.append(createSubclusterList(group, matchingCounts, isFiltered));
  if (isSelected) {
    item.append(createElement("button", { id: "edit", type: "button", onclick: () => openEditor(group) }, "Rename or merge"));
  }
  return item;
}

function drawGroups(rows) {
  const { view, edits } = state;
  const matchingCounts = view.groups.map(({ subclusters }) => subclusters.map(() => 0));
  for (const row of rows) ++matchingCounts[view.clusters[row]][view.subclusters[row]];
  const groups = listGroups(view);
  const maxSize = Math.max(...groups.map(({ size }) => size));
  const isFiltered = rows.length < allRows.length;
  byId("groups-title").textContent = formatCount(groups.length, "cluster");
  byId("groups").replaceChildren(
    ...groups.map((group) => createGroupItem(group, matchingCounts[group.cluster], isFiltered, maxSize)),
  );
  byId("edits").hidden = edits.every(({ names, merges }) => names.size + merges.size === 0);
}

// `getEdits` returns the new `state.edits`. A filter on a merged cluster moves to the merge target.
function changeEdits(getEdits) {
  changeState(() => {
    state.edits = getEdits();
    views.forEach((view, index) => {
      applyEdits(view, state.edits[index]);
      const filter = state.filters.get(view);
      if (filter) state.filters.set(view, { code: view.mergeTargets[filter.code] });
    });
  });
}

function openEditor({ cluster, name, isNonAnswer }) {
  const { view } = state;
  const targets = listGroups(view).filter((other) => other.cluster !== cluster && !other.isNonAnswer && !isNonAnswer);
  byId("editor-name").value = name;
  byId("editor-target").replaceChildren(
    new Option("Keep it separate", ""),
    ...targets.map((target) => new Option(`${target.name} (no. ${target.cluster})`, target.cluster)),
  );
  byId("editor-form").onsubmit = (event) => {
    event.preventDefault();
    byId("editor").close();
    changeEdits(() => {
      const { names, merges } = state.edits[views.indexOf(view)];
      const newName = byId("editor-name").value.trim();
      if (newName === view.original.groups[cluster].name) names.delete(cluster);
      else names.set(cluster, newName);
      if (byId("editor-target").value) merges.set(cluster, Number(byId("editor-target").value));
      return state.edits;
    });
    byId("edit")?.focus();
  };
  byId("editor").showModal();
  byId("editor-name").select();
}

byId("editor-cancel").onclick = () => byId("editor").close();
byId("download-clusters").onclick = () =>
  downloadFile("clusters.json", "application/json", formatClustersJson(state.edits));
byId("undo-edits").onclick = () => {
  changeEdits(makeEmptyEdits);
  byId("groups").querySelector("button").focus();
};
