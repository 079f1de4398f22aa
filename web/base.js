// Shared helpers of the standalone pages.
"use strict";

const data = JSON.parse(document.getElementById("data").textContent);

const byId = (id) => document.getElementById(id);

// Creates an element. String `children` become text nodes and are never parsed as HTML.
function createElement(tag, properties = {}, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children);
  return node;
}

// Returns the CSS color variable `name`, for canvas drawing. Depends on `darkScheme`.
const getThemeColor = (name) => getComputedStyle(document.body).getPropertyValue(`--${name}`).trim();
const darkScheme = matchMedia("(prefers-color-scheme: dark)");
