// State shared by the inspect panels. `data` is the output of `forevec inspect --json`.
"use strict";

const isPair = data.texts.length === 2;
const hasBase = data.embedders.length === 2;
const textsDiffer = data.texts[0].text !== data.texts.at(-1).text;
const readouts = data.embedders[0].read_outs;
const hasHiddenReadout = readouts.some(({ site }) => site === "hidden");
const formatValue = createDecimalFormatter(3);
const formatSmallValue = createDecimalFormatter(4);
const embedderLabels = hasBase ? ["Trained", "Base"] : [""];

// A view is one (text, embedder) pair. A trained embedder is adjacent to its base model.
const views = data.texts.flatMap((_, text) =>
  data.embedders.map((embedder, index) => ({
    ...embedder.texts[text],
    letter: isPair ? "AB"[text] : "",
    label: embedderLabels[index],
    caption: data.texts[text][textsDiffer ? "text" : "instruction"] ?? "",
    selectedHeads: new Map(),
  })),
);
const state = { textOnly: true, readout: 0, prompt: 0, position: 0, layer: "read", head: "all" };

const isTokenIncluded = ({ kind }) => kind === "text" || !state.textOnly;
const getSelectedPrompt = (view) => view.prompts[Math.min(state.prompt, view.prompts.length - 1)];
const formatPositionLabel = (index) => (index === 0 ? "Anchor" : `+${index}`);
const readoutLayers = [...new Set(readouts.flatMap(({ layers }) => layers))];

// Renders the panel `id`. `renderView` returns a view's nodes, or null if it has no content.
function renderPanel(id, renderView, { description, scale, controls } = {}) {
  const getPanelPart = (name) => byId(id).querySelector(`.${name}`);
  const figures = views.map(renderView);
  byId(id).hidden = figures.every((nodes) => !nodes);
  if (description) getPanelPart("about").textContent = description;
  if (scale) getPanelPart("scale").replaceChildren(...scale);
  if (controls) getPanelPart("controls").replaceChildren(...controls);
  const createTitledView = ({ letter, label, caption }, index) => {
    const title = [letter && createSpan("letter", letter), label, letter && createSpan("muted", caption)];
    const heading = views.length > 1 ? [createElement("h3", {}, ...title)] : [];
    const placeholder = [createElement("p", { className: "muted" }, "Nothing to show for this one.")];
    return createDiv("view", ...heading, ...(figures[index] ?? placeholder));
  };
  // Adjacent views share grid rows, so that corresponding figures are aligned.
  const rowCount = Math.max(...figures.map((nodes) => nodes?.length ?? 1)) + (views.length > 1 ? 1 : 0);
  getPanelPart("views").style.setProperty("--rows", rowCount);
  getPanelPart("views").replaceChildren(...views.map(createTitledView));
}

function createStateControl(label, options, key, redraw) {
  return createSelect(label, options, state[key], (value) => {
    state[key] = value;
    redraw();
  });
}
