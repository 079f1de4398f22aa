// The cluster report's search, which ignores case, accents and the style of quotes and dashes.
"use strict";

// Variants that Unicode's decomposition does not unify, in lower case.
const REPLACEMENTS = new Map(
  Object.entries({
    "'": "‘’‚‛ʼ´`′",
    '"': "“”„‟«»″",
    "-": "‐‑‒–—―−",
    ae: "æ",
    d: "đ",
    l: "ł",
    o: "ø",
    oe: "œ",
  }).flatMap(([plain, variants]) => Array.from(variants, (variant) => [variant, plain])),
);

// Accents, Hebrew and Arabic vowel points, and invisible characters. Other marks, such as the vowel
// signs of Devanagari, distinguish words.
const IGNORED_CHARACTERS =
  /[\u0300-\u036f\u05b0-\u05bd\u05c1\u05c2\u0640\u064b-\u065f\u0670\p{Default_Ignorable_Code_Point}]/gu;

const foldedCharacters = new Map();

function foldCharacter(character) {
  if (!foldedCharacters.has(character)) {
    const lowerCase = character.toLowerCase();
    // The round trip through upper case turns ß into ss, and ς into σ.
    const folded = lowerCase.normalize("NFKD").toUpperCase().toLowerCase();
    foldedCharacters.set(character, REPLACEMENTS.get(lowerCase) ?? folded.replace(IGNORED_CHARACTERS, ""));
  }
  return foldedCharacters.get(character);
}

const foldText = (text) => text.replace(/[`\P{ASCII}]/gu, foldCharacter).toLowerCase();

const parseSearchTerms = (query) => foldText(query).split(/\s+/).filter(Boolean);

let foldedRows;

// Whether each of `terms` is in the row's text, id or columns.
function matchesTerms(row, terms) {
  if (terms.length === 0) return true;
  foldedRows ??= data.texts.map((text, index) =>
    foldText([text, data.ids[index], ...valueColumns.map((column) => getCellText(column, index))].join("\n")),
  );
  return terms.every((term) => foldedRows[row].includes(term));
}

// Returns `text` as strings and <mark> elements, which hold the matches of `terms`.
function highlightTerms(text, terms) {
  if (terms.length === 0) return [text];
  const folded = foldText(text);
  const isMatched = new Uint8Array(folded.length);
  for (const term of terms) {
    for (let start = -1; (start = folded.indexOf(term, start + 1)) >= 0; ) {
      isMatched.fill(1, start, start + term.length);
    }
  }
  const runs = [{ text: "", marked: false }];
  let offset = 0;
  for (const character of text) {
    const { length } = foldCharacter(character);
    const marked = length > 0 ? isMatched.subarray(offset, offset + length).includes(1) : runs.at(-1).marked;
    if (marked !== runs.at(-1).marked) runs.push({ text: "", marked });
    runs.at(-1).text += character;
    offset += length;
  }
  return runs.map((run) => (run.marked ? createElement("mark", {}, run.text) : run.text));
}
