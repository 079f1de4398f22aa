// Keyboard control of the cluster report's map. It works in the map's coordinates.
"use strict";

const ARROW_DIRECTIONS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, 1], ArrowDown: [0, -1] };
const ZOOM_FACTORS = { "+": 2, "=": 2, "-": 0.5 };

class MapKeyboard {
  // `boxElement` shows the area. `callbacks` are those of the TextMap, and `onCancel`.
  constructor(map, container, boxElement, callbacks) {
    Object.assign(this, { map, boxElement, callbacks, row: null, box: null });
    container.addEventListener("keydown", (event) => {
      if (event.ctrlKey || event.metaKey || event.altKey || !this.handleKey(event)) return;
      event.preventDefault();
      this.draw();
    });
    container.addEventListener("blur", () => {
      callbacks.onHover(null);
      if (this.box) callbacks.onCancel();
    });
    container.addEventListener("pointerdown", () => this.hideBox());
  }

  // Starts an area in the middle of the visible range.
  showBox() {
    const ranges = this.map.getVisibleRanges();
    this.box = {
      center: ranges.map(([start, end]) => (start + end) / 2),
      radii: ranges.map(([start, end]) => (end - start) / 5),
    };
    this.draw();
  }

  hideBox() {
    this.box = null;
    this.boxElement.hidden = true;
  }

  // Returns whether the key was handled.
  handleKey({ key, shiftKey }) {
    const direction = ARROW_DIRECTIONS[key];
    if (direction && this.map.lassoing) {
      if (!this.box) this.showBox();
      this.changeBox(direction, shiftKey);
    } else if (direction) {
      this.moveToNeighbor(direction);
    } else if (key in ZOOM_FACTORS) {
      this.map.zoom(ZOOM_FACTORS[key]);
    } else if (key === "Escape") {
      this.row = null;
      this.callbacks.onCancel();
    } else if (key === "Enter" || key === " ") {
      if (this.box) this.callbacks.onSelectArea(this.getCorners());
      else if (this.row !== null) this.callbacks.onSelectPoint(this.row);
    } else {
      return false;
    }
    return true;
  }

  changeBox(direction, isResize) {
    const steps = this.map.getVisibleRanges().map(([start, end]) => (end - start) / 40);
    const { center, radii } = this.box;
    for (const axis of [0, 1]) {
      const change = direction[axis] * steps[axis];
      if (isResize) radii[axis] = clamp(radii[axis] + change, steps[axis], MAX_COORDINATE);
      else center[axis] = clamp(center[axis] + change, 0, MAX_COORDINATE);
    }
  }

  // Goes to the nearest dot within 45 degrees of `direction`, or else within 90. The first move
  // goes to the dot nearest to the middle.
  moveToNeighbor([directionX, directionY]) {
    const isFirst = this.row === null;
    const [originX, originY] = isFirst
      ? this.map.getVisibleRanges().map(([start, end]) => (start + end) / 2)
      : this.map.getPosition(this.row);
    let minCost = Infinity;
    for (const row of allRows) {
      const [x, y] = this.map.getPosition(row);
      const along = (x - originX) * directionX + (y - originY) * directionY;
      const across = Math.abs((x - originX) * directionY + (y - originY) * directionX);
      if (!isFirst && along <= 0) continue;
      const cost = Math.hypot(along, across) + (!isFirst && across > along ? 2 * MAX_COORDINATE : 0);
      if (cost < minCost) [this.row, minCost] = [row, cost];
    }
  }

  // Clockwise from the top left.
  getCorners() {
    const { center, radii } = this.box;
    const signs = [[-1, 1], [1, 1], [1, -1], [-1, -1]];
    return signs.map((corner) => corner.map((sign, axis) => center[axis] + sign * radii[axis]));
  }

  draw() {
    const { map, box, row } = this;
    const position = box?.center ?? (row !== null && map.getPosition(row));
    if (position) map.panToShow(position);
    if (box) {
      const [[left, top], , [right, bottom]] = this.getCorners().map((corner) => map.getPixel(corner));
      const edges = { left, top, width: right - left, height: bottom - top };
      for (const [name, pixels] of Object.entries(edges)) this.boxElement.style[name] = `${pixels}px`;
      this.boxElement.hidden = false;
    }
    const [x, y] = position ? map.getPixel(position) : [];
    this.callbacks.onHover(position && !box ? { row, x, y } : null);
  }
}
