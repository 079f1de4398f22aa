// The attention, predicted-word and cosine panels for the anchor and look-ahead positions.
"use strict";

function showAttention() {
  const [anchor, ...lookAheadPositions] = views[0].prompts[0].positions;
  if (!anchor) return renderPanel("attention", () => null);
  const layers = range(anchor.attention.length);
  const heads = range(anchor.attention[0].length);

  // A base model has no look-ahead tokens, so it always shows its anchor.
  const getSelectedPositions = (view) => {
    const all = getSelectedPrompt(view).positions;
    if (all.length === 1) return all;
    return state.position === "ahead" ? all.slice(1) : [all[state.position]];
  };
  const averageAttention = (view, layerIndices, headIndices) =>
    averageRows(
      getSelectedPositions(view).flatMap(({ attention }) =>
        layerIndices.flatMap((layer) => headIndices.map((head) => attention[layer][head])),
      ),
    );
  const selectedLayers = { read: readoutLayers, all: layers }[state.layer] ?? [state.layer];
  const selectedHeadIndices = state.head === "all" ? heads : [state.head];
  const displayed = views.map((view) => averageAttention(view, selectedLayers, selectedHeadIndices));
  const prompts = views.map((view, index) => buildSegments(getSelectedPrompt(view).tokens, displayed[index], isTokenIncluded));
  const maxValue = getMaxSegmentValue(prompts.flatMap((prompt) => prompt.slice(1)));

  const renderView = (view, index) => {
    const { tokens, positions } = getSelectedPrompt(view);
    const sumTextAttention = (row) => sum(row.filter((_, itemIndex) => tokens[itemIndex].kind === "text"));
    const map = layers.map((layer) => heads.map((head) => sumTextAttention(averageAttention(view, [layer], [head]))));
    const selectedLabel =
      state.position === "ahead" ? "Look-ahead mean" : formatPositionLabel(state.position);
    const from = positions.length === 1 ? "Anchor" : selectedLabel;
    return [
      createElement("h4", {}, `${from}: ${formatPercent(sumTextAttention(displayed[index]))} on the text`),
      createTokenStrip(prompts[index], maxValue, formatPercent),
      createTopWordChips(prompts[index], formatPercent),
      createHeadHeatmap({
        layers,
        headCount: heads.length,
        getValue: (layer, head) => map[layer][head],
        maxValue: 1,
        format: (value) => `${formatPercent(value)} on the text`,
        isSelected: (layer, head) => layer === state.layer && selectedHeadIndices.includes(head),
        selectHead: (layer, head) => {
          Object.assign(state, { layer, head });
          showAttention();
        },
        markedLayers: readoutLayers,
      }),
    ];
  };
  const createNumberOptions = (numbers) => numbers.map((number) => [number, `${number}`]);
  const positions = [
    [0, "Anchor"],
    ["ahead", "Look-ahead mean"],
    ...lookAheadPositions.map((_, itemIndex) => [itemIndex + 1, `Look-ahead ${formatPositionLabel(itemIndex + 1)}`]),
  ];
  const aggregateOptions = [
    ["read", "Those read"],
    ["all", "All"],
  ];
  const controls = [
    lookAheadPositions.length > 0 ? createStateControl("From", positions, "position", showAttention) : "",
    createStateControl("Layer", [...aggregateOptions, ...createNumberOptions(layers)], "layer", showAttention),
    createStateControl("Head", [["all", "All"], ...createNumberOptions(heads)], "head", showAttention),
  ];
  renderPanel("attention", renderView, { scale: createColorScale(maxValue, formatPercent, false), controls });
}

function showWords() {
  const createWordChip = ({ text, probability }) => {
    const tip = `${JSON.stringify(text)}  ${formatPercent(probability)}`;
    return applyHeatColor(createChip(formatVisibleToken(text), formatPercent(probability)), probability, 1, tip);
  };
  const createRow = ({ words }, index) =>
    createTableRow(formatPositionLabel(index), createElement("td", {}, createDiv("chips", ...words.map(createWordChip))));
  renderPanel("words", (view) => {
    const { positions } = getSelectedPrompt(view);
    if (!positions[0]?.words) return null;
    return [createElement("table", { className: "list" }, createElement("tbody", {}, ...positions.map(createRow)))];
  });
}

function showCosines() {
  const renderView = (view) => {
    const { positions, cosines } = getSelectedPrompt(view);
    if (cosines.length < 2) return null;
    const labels = [
      ...positions.map((_, index) => formatPositionLabel(index)),
      ...view.gold.map(({ text }) => `“${formatVisibleToken(text)}”`),
    ];
    const createCell = (a, b) => {
      const cosine = cosines[a][b];
      const shortLabel = createDecimalFormatter(2)(cosine).replace("0.", ".").replace("1.00", "1");
      const tip = `${labels[a]} and ${labels[b]}  ${formatValue(cosine)}`;
      return applyHeatColor(createElement("td", {}, shortLabel), cosine, 1, tip);
    };
    const rows = labels.map((label, a) => createTableRow(label, ...labels.map((_, b) => createCell(a, b))));
    const head = createTableHead(["", ...labels.map((label) => createSpan("", label))]);
    return [
      createDiv("scroll", createElement("table", { className: "matrix" }, head, createElement("tbody", {}, ...rows))),
    ];
  };
  const hasGold = views.some(({ gold }) => gold.length > 0);
  const modelLabel = hasBase ? "the base" : "the model";
  const gold = `In quotes are the gold output's tokens, as ${modelLabel} reads them after the anchor.`;
  const description = `Between last hidden states. ${hasGold ? gold : ""}`;
  renderPanel("cosines", renderView, { description, scale: createColorScale(1, createDecimalFormatter(0), true) });
}

// Renders the panels that depend on the selected prompt.
function showPrompt() {
  const count = Math.max(...views.map(({ prompts }) => prompts.length));
  const options = range(count).map((itemIndex) => [itemIndex, `${itemIndex + 1} of ${count}`]);
  byId("prompts").hidden = count === 1 || views[0].prompts[0].positions.length === 0;
  byId("prompts").replaceChildren(
    createStateControl("Prompt for the panels below", options, "prompt", showPrompt),
  );
  showAttention();
  showWords();
  showCosines();
}
