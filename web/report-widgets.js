// The elements and formats that the cluster report's panels share.
"use strict";

const formatNumber = (value) => value.toLocaleString("en");
const formatCount = (count, noun) => `${formatNumber(count)} ${noun}${count === 1 ? "" : "s"}`;

function formatShare(count, total) {
  const percent = (100 * count) / (total || 1);
  return `${percent > 0 && percent < 1 ? "<1" : Math.round(percent)}%`;
}

// `change` is in percentage points.
function formatChange(change) {
  const magnitude = Math.abs(change).toFixed(1);
  return magnitude === "0.0" ? "no change" : `${change > 0 ? "▲ +" : "▼ −"}${magnitude} points`;
}

function setCssVariables(target, variables) {
  for (const [name, value] of Object.entries(variables)) target.style.setProperty(`--${name}`, value);
  return target;
}

const createSpan = (className, ...children) => createElement("span", { className }, ...children);
const createDot = ({ color }) => setCssVariables(createSpan("dot"), { color });

const createBadges = ({ isNew, isMixed }) => [
  ...(isNew ? [createSpan("badge new", "new")] : []),
  ...(isMixed ? [createSpan("badge mixed", "mixed")] : []),
];

// A button that changes the state. `id` lets it keep the focus when it is drawn again.
function createButton(id, isPressed, change, ...children) {
  const onclick = () => changeState(change);
  return createElement("button", { id, type: "button", ariaPressed: isPressed, onclick }, ...children);
}

// A button that sets the filter of each [dimension, filter] in `entries`, or removes them if all are set.
function createFilterButton(id, entries, ...children) {
  const isPressed = entries.every(([dimension, { code, subcluster }]) => {
    const current = state.filters.get(dimension);
    return current?.code === code && current.subcluster === subcluster;
  });
  const toggleFilters = () => {
    for (const [dimension, filter] of entries) {
      if (isPressed) state.filters.delete(dimension);
      else state.filters.set(dimension, filter);
    }
  };
  return createButton(id, isPressed, toggleFilters, ...children);
}

function downloadFile(name, type, content) {
  const href = URL.createObjectURL(new Blob([content], { type }));
  createElement("a", { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}
