// The summary section and the entry point of the inspect page.
"use strict";

function formatLayerList(layers) {
  const isContiguous = layers.length > 1 && layers.at(-1) - layers[0] === layers.length - 1;
  const list = isContiguous ? `${layers[0]}–${layers.at(-1)}` : layers.join(", ");
  return `${layers.length > 1 ? "layers" : "layer"} ${list}`;
}

function showSummary() {
  const [embedder, base] = data.embedders;
  document.title = `forevec inspect: ${data.texts[0].text.slice(0, 60)}`;
  const readoutLabels = readouts.map(({ site, layers }) => `${site}, ${formatLayerList(layers)}`);
  const recipe = `${data.method} (${readoutLabels.join("; ")})`;
  byId("recipe").textContent = [embedder.model, recipe, embedder.precision].join(" · ");

  for (const [index, { text, instruction, gold, as }] of data.texts.entries()) {
    const details = [instruction, gold && `Gold: ${gold}`, as === "query" && "As a query"];
    const words = createDiv(
      "",
      createElement("p", { className: "quote", dir: "auto" }, text),
      createElement("p", { className: "muted" }, details.filter(Boolean).join(" · ")),
    );
    byId("texts").append(createDiv("subject", isPair ? createSpan("letter", "AB"[index]) : "", words));
  }
  const createScore = ({ similarity }, index) => {
    const label = hasBase ? `${embedderLabels[index]} cosine` : "Cosine similarity";
    return createDiv("score", createElement("strong", {}, formatValue(similarity)), createSpan("muted", label));
  };
  if (isPair) byId("scores").append(...data.embedders.map(createScore));

  const notes = [
    base && `The base is ${base.model} on the same prompts, with nothing learned or fitted.`,
    data.no_base && `The base model is not shown: ${data.no_base}.`,
    views.some(({ whole }) => !whole) && "A text was over the window, so it was split or cut.",
  ];
  byId("notes").textContent = notes.filter(Boolean).join(" ");
}

function showAllPanels(textOnly) {
  state.textOnly = textOnly;
  byId("text-only").ariaPressed = textOnly;
  byId("whole-prompt").ariaPressed = !textOnly;
  showAttributions();
  showHeads();
  showPrompt();
}

byId("focus").hidden = views.every(({ prompts }) => prompts[0].tokens.every(isTokenIncluded));
byId("text-only").onclick = () => showAllPanels(true);
byId("whole-prompt").onclick = () => showAllPanels(false);
showSummary();
showAllPanels(true);
