// The cluster report's data, which src/cluster/report.cpp writes, with the user's renames and merges.
// A view is one instruction's clustering, and a row is an index into `data.texts`. Views and columns are
// dimensions: `codes` has each row's category index, or for a repeated column a list of them.
"use strict";

const PALETTE = ["#3f7be8", "#f08a24", "#22a978", "#e04f5f", "#9466e0", "#1fb0cf",
                 "#d9b310", "#e26bb8", "#7fae2e", "#a9714b", "#6b7fa8", "#b03a8c"];
const NON_ANSWER_COLOR = "#8b93a1";

const { views, columns } = data;
const dimensions = [...views, ...columns];
const allRows = [...data.texts.keys()].filter((row) => views[0].clusters[row] >= 0);
const valueColumns = columns.filter(({ period }) => !period);
const periodColumn = columns.find(({ period }) => period);

for (const view of views) {
  view.name = view.question || "No question";
  view.original = { groups: view.groups, clusters: view.clusters, subclusters: view.subclusters };
  view.groups.forEach((group, cluster) => {
    const generatedColor = `hsl(${Math.round(cluster * 137.5) % 360}, 55%, ${46 + (cluster % 3) * 8}%)`;
    group.cluster = cluster;
    group.color = group.isNonAnswer ? NON_ANSWER_COLOR : (PALETTE[cluster] ?? generatedColor);
  });
}

const getCodes = (dimension, row) => [].concat(dimension.codes[row]);
const getGroup = (view, row) => view.groups[view.clusters[row]];
const getSubcluster = (view, row) => getGroup(view, row).subclusters[view.subclusters[row]];
const getCellText = (column, row) => getCodes(column, row).map((code) => column.values[code]).join(", ");

function getCategoryName(dimension, code) {
  if (dimension.groups) return dimension.groups[code].name;
  return dimension.values[code] || (dimension.period ? "(no date)" : "(empty)");
}

// The largest first, and the non-answers last.
const listGroups = (view) =>
  view.groups
    .filter(({ mergedInto }) => mergedInto === null)
    .sort((first, second) => first.isNonAnswer - second.isNonAnswer || second.size - first.size);

// The change of the cluster's fraction of the rows since it was saved, in percentage points.
const computeChange = (view, group) => 100 * (group.size / allRows.length - group.earlierSize / view.earlierRowCount);

// `merges` maps a cluster to the one that it was merged into, and has no cycle.
function resolveMerges(merges, cluster) {
  while (merges.has(cluster)) cluster = merges.get(cluster);
  return cluster;
}

// Recomputes `view` from its original. A merged cluster's subclusters move to its target.
function applyEdits(view, { names, merges }) {
  const { original } = view;
  const groups = original.groups.map((group) => {
    const name = names.get(group.cluster) ?? group.name;
    const isUndivided = group.subclusters.length === 1;
    return { ...group, name, subclusters: group.subclusters.map((part) => (isUndivided ? { ...part, name } : part)) };
  });
  const targets = groups.map(({ cluster }) => resolveMerges(merges, cluster));
  const subclusterOffsets = groups.map(() => 0);
  for (const source of groups.filter(({ cluster }) => merges.has(cluster))) {
    const target = groups[targets[source.cluster]];
    subclusterOffsets[source.cluster] = target.subclusters.length;
    target.subclusters.push(...source.subclusters);
    target.size += source.size;
    target.earlierSize += source.earlierSize;
    target.isNew &&= source.isNew;
    target.cohesion = null; // It needs the vectors, which the report lacks.
    Object.assign(source, { mergedInto: target.cluster, size: 0, subclusters: [] });
  }
  view.groups = groups;
  view.mergeTargets = targets;
  view.codes = view.clusters = original.clusters.map((cluster) => targets[cluster] ?? cluster);
  view.subclusters = original.subclusters.map((index, row) => index + (subclusterOffsets[original.clusters[row]] ?? 0));
}

// The saved clustering's clusters.json, with `edits`, which has an entry for each view.
function formatClustersJson(edits) {
  const saved = JSON.parse(data.clustersJson);
  edits.forEach(({ names, merges }, viewIndex) => {
    const { clusters } = saved.groupings[viewIndex];
    for (const [cluster, name] of names) clusters[cluster].name = name;
    for (const cluster of merges.keys()) clusters[cluster].merge_into = resolveMerges(merges, cluster);
  });
  return `${JSON.stringify(saved, null, 2)}\n`;
}
