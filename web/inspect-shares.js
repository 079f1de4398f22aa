// The token attribution and head attribution panels.
"use strict";

const getAttributions = (items) => items.map((item) => item.share);

function getAttributionParts({ prompts, fitted }) {
  const sumWhere = (predicate) =>
    sum(prompts.flatMap(({ tokens }) => getAttributions(tokens.filter(predicate))));
  const sumByKind = (kind) => sumWhere((token) => token.kind === kind);
  const firstTokenTotal = sumWhere(({ kind }, index) => kind === "template" && index === 0);
  const exampleTotal = sumWhere((token, index) => token.example && index > 0);
  const residualLabel = hasHiddenReadout ? "Feed-forward and input" : "Bias and rounding";
  return [
    { label: "The text", value: sumByKind("text") },
    { label: "Template and instruction", value: sumByKind("template") - firstTokenTotal - exampleTotal },
    { label: "The few-shot example", value: exampleTotal },
    { label: "The first token", value: firstTokenTotal },
    { label: "Look-ahead tokens", value: sumByKind("look-ahead") },
    { label: residualLabel, value: sum(prompts.map((prompt) => prompt.rest)) },
    { label: "Fitted centre and biases", value: fitted },
  ];
}

function showAttributions() {
  const targetName = isPair ? "similarity" : "vector";
  byId("shares-title").textContent = `Each token's share of the ${targetName}`;
  const getSegments = ({ prompts }) =>
    prompts.map(({ tokens }) => buildSegments(tokens, getAttributions(tokens), isTokenIncluded));
  const maxValue = getMaxSegmentValue(views.flatMap(getSegments).flat());
  const description = [
    "A vector is a sum of parts. A share is a part's product with",
    isPair
      ? "the other text's vector, so each text's shares add up to the cosine."
      : "the whole, so the shares add up to 1.",
    views[0].prompts[0].positions.length > 0
      ? "A token's part is what attention carries straight from it to the positions that are read."
      : "A token's part is its own pooled vector.",
    hasHiddenReadout && views[0].prompts[0].rest !== 0
      ? "Most of a hidden state comes from feed-forward layers instead, and is not traced to tokens."
      : "By then a token also holds what it took from others.",
  ];
  const createPositionChips = ({ prompts }) => {
    const totals = sumRows(prompts.map(({ positions }) => getAttributions(positions)));
    const chips = totals.map((total, index) => createChip(formatPositionLabel(index), formatValue(total)));
    const title = createElement("h4", {}, "By the position that is read");
    return totals.length > 1 ? [title, createDiv("chips", ...chips)] : [];
  };
  const renderView = (view) => [
    ...getSegments(view).map((prompt) => createTokenStrip(prompt, maxValue, formatSmallValue)),
    createTopWordChips(getSegments(view).flat(), formatSmallValue),
    createBreakdownTable(getAttributionParts(view), isPair ? "Cosine" : "Total", formatValue),
    ...createPositionChips(view),
  ];
  renderPanel("shares", renderView, { description: description.join(" "), scale: createColorScale(maxValue, formatValue, true) });
}

// Returns a view's heads in the selected readout, each with its total over all prompts.
function getHeadTotals({ prompts }) {
  return prompts[0].heads.flatMap(({ read_out, layer, shares }, index) => {
    if (read_out !== state.readout) return [];
    return shares.map((_, head) => {
      const rows = prompts.map(({ heads }) => heads[index].shares[head]);
      const values = rows.flatMap((row, itemIndex) => row.filter((_, n) => isTokenIncluded(prompts[itemIndex].tokens[n])));
      return { layer, head, rows, value: sum(values) };
    });
  });
}

function showHeads() {
  const readoutsWithHeads = new Set(views[0].prompts[0].heads.map(({ read_out }) => read_out));
  const displayed = [...readoutsWithHeads].filter((itemIndex) => readouts[itemIndex].site !== "hidden");
  if (!displayed.includes(state.readout)) state.readout = displayed[0];
  const maxValue = getMaxAbs(views.flatMap(getHeadTotals).map(({ value }) => value));

  const renderView = (view) => {
    const heads = getHeadTotals(view);
    if (heads.length === 0) return null;
    const findHead = (layer, head) => heads.find((entry) => entry.layer === layer && entry.head === head);
    const getHeadSegments = ({ rows }) =>
      rows.map((row, itemIndex) => buildSegments(view.prompts[itemIndex].tokens, row, isTokenIncluded));
    const topHeads = getTopByMagnitude(heads, 5);
    const selected = findHead(...(view.selectedHeads.get(state.readout) ?? [])) ?? topHeads[0];
    const selectHead = (layer, head) => {
      view.selectedHeads.set(state.readout, [layer, head]);
      showHeads();
    };
    const createRow = (entry) => {
      const name = `${entry.layer} · ${entry.head}`;
      const button = createElement("button", { ariaPressed: entry === selected }, name);
      button.onclick = () => selectHead(entry.layer, entry.head);
      const chips = getTopWords(getHeadSegments(entry).flat()).map(({ label, value }) =>
        setTooltip(createChip(label, ""), `${label}  ${formatSmallValue(value)}`),
      );
      const tokens = createElement("td", {}, createDiv("chips", ...chips));
      return createTableRow(button, createNumberCell(formatSmallValue(entry.value)), tokens);
    };
    const layers = [...new Set(heads.map(({ layer }) => layer))];
    const maxTokenValue = getMaxSegmentValue(getHeadSegments(selected).flat());
    return [
      createHeadHeatmap({
        layers,
        headCount: heads.length / layers.length,
        getValue: (layer, head) => findHead(layer, head).value,
        maxValue,
        format: formatSmallValue,
        isSelected: (layer, head) => layer === selected.layer && head === selected.head,
        selectHead,
      }),
      createElement("h4", {}, `Layer ${selected.layer}, head ${selected.head}: ${formatSmallValue(selected.value)}`),
      ...getHeadSegments(selected).map((prompt) => createTokenStrip(prompt, maxTokenValue, formatSmallValue)),
      createElement(
        "table",
        { className: "list" },
        createTableHead(["Layer · head", "Share", "Its main words"]),
        createElement("tbody", {}, ...topHeads.map(createRow)),
      ),
    ];
  };
  const options = displayed.map((itemIndex) => [itemIndex, `${itemIndex + 1}: ${readouts[itemIndex].site}`]);
  const controls = options.length > 1 ? [createStateControl("Readout", options, "readout", showHeads)] : [];
  const description = `The shares of ${state.textOnly ? "the text's" : "all"} tokens, divided among the
    heads that carry them. Pick a head to see its tokens.`;
  renderPanel("heads", renderView, { description, scale: createColorScale(maxValue, formatValue, true), controls });
}
