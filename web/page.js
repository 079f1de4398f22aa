const MAX_TEXT_COUNT = 12;
const MAX_DIGITS = 6; // The precision of float32.
const DEBOUNCE_DELAY_MS = 250;

const byId = (id) => document.getElementById(id);

// String `children` become text nodes, so user input is never parsed as HTML.
function createElement(tag, properties, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children);
  return node;
}

// A retryable failure: the page shows a Retry button.
class TransientError extends Error {}

function getAuthorizationHeaders() {
  const key = byId("key").value.trim();
  const [character] = key.match(/[^!-~]/u) ?? [];
  if (character) {
    const code = character.codePointAt(0).toString(16).toUpperCase().padStart(4, "0");
    throw new Error(
      `The API key contains ${character} (U+${code}), but a key has only visible ASCII characters.`,
    );
  }
  return key ? { Authorization: `Bearer ${key}` } : {};
}

async function fetchJson(path, options) {
  const headers = getAuthorizationHeaders();
  const response = await fetch(path, { ...options, headers }).catch(() => {
    throw new TransientError("The server does not answer.");
  });
  const { status, statusText } = response;
  if (status === 401) {
    byId("key-field").hidden = false;
    throw new Error(
      headers.Authorization ? "That is not the server's API key." : "Enter the server's API key.",
    );
  }
  const body = await response.json().catch(() => null);
  if (response.ok && body) return { body, headers: response.headers };

  const message = body?.error?.message ?? body?.error;
  if (typeof message !== "string") {
    const statusLine = `HTTP ${status} ${statusText}`.trim();
    throw new TransientError(`Got ${statusLine} instead of forevec's reply, probably from a proxy.`);
  }
  throw status === 429 || status >= 500 ? new TransientError(message) : new Error(message);
}

const dotProduct = (a, b) => a.reduce((sum, value, index) => sum + value * b[index], 0);

// Returns the minimum digit count at which each row's top score differs from its second and from 1.
function countDigits(scoreRows) {
  const pairs = scoreRows.flatMap((row) => {
    const [closest, next = closest] = row.toSorted((a, b) => b - a);
    return [[1, closest], [closest, next]].filter(([a, b]) => a - b > 10 ** -MAX_DIGITS);
  });
  let digits = 2;
  while (pairs.some(([a, b]) => a.toFixed(digits) === b.toFixed(digits))) digits += 1;
  return digits;
}

// Colors are scaled from `minScore` to `maxScore`, because cosines lie in a narrow range.
function drawMatrix(texts, vectors) {
  const scores = vectors.map((a) => vectors.map((b) => dotProduct(a, b)));
  const offDiagonalScores = scores.map((row, rowIndex) => row.filter((_, column) => column !== rowIndex));
  const minScore = Math.min(...offDiagonalScores.flat());
  const maxScore = Math.max(...offDiagonalScores.flat());
  const digits = countDigits(offDiagonalScores);

  const createCell = (row, column) => {
    if (row === column) return createElement("td", { className: "self" }, "–");
    const score = scores[row][column];
    const className = score === Math.max(...offDiagonalScores[row]) ? "closest" : "";
    const node = createElement("td", { className, title: texts[column] }, score.toFixed(digits));
    const heat = Math.round((100 * (score - minScore)) / (maxScore - minScore || 1));
    node.style.setProperty("--heat", `${heat}%`);
    return node;
  };
  const createRowHeader = (text, row) => {
    const parts = [row + 1, text].map((part) => createElement("span", { dir: "auto" }, part));
    return createElement("th", { scope: "row", title: text }, createElement("div", {}, ...parts));
  };
  const columnHeaders = texts.map((title, column) => createElement("th", { scope: "col", title }, column + 1));
  const rows = texts.map((text, row) =>
    createElement("tr", {}, createRowHeader(text, row), ...texts.map((_, column) => createCell(row, column))),
  );

  byId("matrix").style.setProperty("--count", texts.length);
  byId("matrix").replaceChildren(
    createElement("thead", {}, createElement("tr", {}, createElement("th", {}), ...columnHeaders)),
    createElement("tbody", {}, ...rows),
  );
  byId("lowest").textContent = minScore.toFixed(digits);
  byId("highest").textContent = maxScore.toFixed(digits);
}

function formatCurlCommand(request) {
  const quoteForShell = (text) => `'${text.replaceAll("'", "'\\''")}'`;
  const key = byId("key").value ? ' -H "Authorization: Bearer $FOREVEC_API_KEY"' : "";
  const url = new URL("v1/embeddings", location).href;
  return `curl ${quoteForShell(url)}${key} -d ${quoteForShell(JSON.stringify(request, null, 2))}`;
}

let models = [];
let isInstructionEdited = false;
const getSelectedModel = () => models[byId("model").selectedIndex];

// The server's -i, an alias or a saved embedder may define a default instruction.
function fillModelInstruction() {
  const model = getSelectedModel();
  const instruction = model.instruction || model.recipe_instruction;
  if (instruction) byId("instruction").value = instruction;
}

async function compareTexts(signal) {
  if (!models.length) {
    const { data } = (await fetchJson("v1/models", { signal })).body;
    models = data.filter(({ type }) => type !== "reranker");
    if (!models.length) throw new Error("This server has only rerankers. See /openapi.json.");
    byId("model").replaceChildren(...models.map(({ id }) => new Option(id, id)));
    if (!isInstructionEdited) fillModelInstruction();
  }
  const texts = byId("texts").value.split("\n").filter((line) => line.trim());
  if (texts.length < 2 || texts.length > MAX_TEXT_COUNT) {
    throw new Error(`Type 2 to ${MAX_TEXT_COUNT} texts, one a line.`);
  }
  // An empty `instruction` is sent explicitly, because omitting it selects the server's default.
  const instruction = byId("instruction").value.trim();
  const model = getSelectedModel();
  const request = { model: model.id, instruction, input: texts };

  const startTime = performance.now();
  const options = { method: "POST", body: JSON.stringify(request), signal };
  const { body, headers } = await fetchJson("v1/embeddings", options);
  const milliseconds = Math.round(performance.now() - startTime);

  const vectors = body.data.map(({ embedding }) => embedding);
  drawMatrix(texts, vectors);
  const appliedInstruction = instruction || model.recipe_instruction;
  const source = instruction ? "Instruction" : "The embedder's own instruction";
  byId("applied").textContent = appliedInstruction ? `${source}: ${appliedInstruction}` : "No instruction";
  byId("curl").textContent = formatCurlCommand(request);

  const truncatedCount = Number(headers.get("X-Forevec-Truncated-Inputs"));
  return [
    `${body.usage.total_tokens} tokens`,
    ...(truncatedCount ? [`${truncatedCount} truncated`] : []),
    `${vectors[0].length} dimensions`,
    `${milliseconds} ms`,
  ].join(" · ");
}

function showResult({ status = "", error }) {
  byId("status").textContent = status;
  byId("error").textContent = error?.message ?? "";
  byId("error").hidden = !error;
  byId("retry").hidden = !(error instanceof TransientError);
  byId("figure").hidden = Boolean(error);
  byId("result").ariaBusy = false;
  markSelectedExample();
}

function markSelectedExample() {
  for (const button of byId("examples").children) {
    button.ariaPressed = button.value === byId("instruction").value;
  }
}

let activeController = new AbortController();

// Aborting closes the connection, so the server cancels the superseded request.
async function scheduleUpdate(delay) {
  activeController.abort();
  const { signal } = (activeController = new AbortController());
  byId("result").ariaBusy = true;
  markSelectedExample();
  await new Promise((resolve) => setTimeout(resolve, delay));
  const result = await compareTexts(signal).then(
    (status) => ({ status }),
    (error) => ({ error }),
  );
  if (!signal.aborted) showResult(result);
}

byId("instruction").addEventListener("input", () => (isInstructionEdited = true));
byId("model").addEventListener("input", fillModelInstruction);
byId("retry").addEventListener("click", () => scheduleUpdate(0));
byId("form").addEventListener("input", () => scheduleUpdate(DEBOUNCE_DELAY_MS));
byId("form").addEventListener("submit", (event) => event.preventDefault());
for (const button of byId("examples").children) {
  button.addEventListener("click", () => {
    byId("instruction").value = button.value;
    isInstructionEdited = true;
    scheduleUpdate(0);
  });
}
scheduleUpdate(0);
