// The cluster report's scatter plot. ECharts implements drawing, zooming and lasso selection.
"use strict";

const MAX_COORDINATE = 9999; // Coordinates run from 0 to this.
const MARGIN = 500;
const AXIS_LENGTH = MAX_COORDINATE + 2 * MARGIN;
const FULL_RANGES = [[0, 100], [0, 100]];
const LABEL_FONT = "600 13px system-ui, sans-serif";

const clamp = (value, min, max) => Math.min(max, Math.max(min, value));

function isInside(x, y, polygon) {
  let hasOddCrossings = false;
  for (let index = 0, previous = polygon.length - 1; index < polygon.length; previous = index++) {
    const [[x1, y1], [x2, y2]] = [polygon[index], polygon[previous]];
    if (y1 > y !== y2 > y && x < x1 + ((y - y1) * (x2 - x1)) / (y2 - y1)) hasOddCrossings = !hasOddCrossings;
  }
  return hasOddCrossings;
}

class TextMap {
  // `onHover` gets a row and its pixel, or null. `onSelectPoint` gets a row, `onSelectArea` a
  // polygon in the map's coordinates, and `onZoom` what getZoom returns.
  constructor(container, { onHover, onSelectPoint, onSelectArea, onZoom }) {
    this.chart = echarts.init(container);
    this.percentRanges = FULL_RANGES;
    const axis = { show: false, min: -MARGIN, max: MAX_COORDINATE + MARGIN };
    const zoom = { type: "inside", filterMode: "none", minSpan: 1, preventDefaultMouseMove: false };
    this.chart.setOption({
      animation: false,
      grid: { left: 0, right: 0, top: 0, bottom: 0, outerBoundsMode: "none" },
      xAxis: axis,
      yAxis: axis,
      dataZoom: [{ ...zoom, xAxisIndex: 0 }, { ...zoom, yAxisIndex: 0 }],
      toolbox: { show: false },
      brush: { xAxisIndex: 0, seriesIndex: [], brushStyle: { color: "#8883", borderColor: "#888" } },
    });
    new ResizeObserver(() => this.chart.resize()).observe(container);

    // The wheel scrolls the page. With Ctrl, which a pinch sends too, it zooms.
    for (const type of ["wheel", "mousewheel"]) {
      container.addEventListener(type, (event) => event.ctrlKey || event.stopPropagation(), true);
    }
    const renderer = this.chart.getZr();
    renderer.on("mousemove", (event) => onHover(this.lassoing ? null : this.findDot(event)));
    renderer.on("globalout", () => onHover(null));
    renderer.on("click", (event) => {
      const found = !this.lassoing && this.findDot(event);
      if (found) onSelectPoint(found.row);
    });
    this.chart.on("dataZoom", () => {
      this.percentRanges = this.chart.getOption().dataZoom.map(({ start, end }) => [start, end]);
      onHover(null);
      onZoom(this.getZoom());
    });
    this.chart.on("brushEnd", ({ areas }) => {
      const polygon = areas[0]?.coordRange;
      if (!polygon) return;
      this.chart.dispatchAction({ type: "brush", areas: [] });
      if (polygon.length >= 3) onSelectArea(polygon);
    });
  }

  // Draws `rows` in their groups' colors, and the view's other rows in gray. Hit testing prefers
  // `preferredRows` to other dots.
  draw(view, rows, preferredRows) {
    Object.assign(this, { view, preferredRows });
    const highlightedRows = new Set(rows);
    const members = view.groups.map(() => []);
    const dimmedRows = [];
    view.clusters.forEach((cluster, row) => {
      if (cluster >= 0) (highlightedRows.has(row) ? members[cluster] : dimmedRows).push(row);
    });
    const getSymbolSize = (count) => Math.min(12, Math.max(2, this.chart.getHeight() / 5 / Math.sqrt(count)));
    const createSeries = (seriesRows, color, symbolSize) => ({
      type: "scatter",
      silent: true,
      large: true,
      largeThreshold: rows.length + dimmedRows.length > 5000 ? 1 : Infinity, // 0 fails on an empty series.
      progressive: 0,
      symbolSize,
      itemStyle: { color, opacity: 0.85 },
      dimensions: ["x", "y"],
      data: Float32Array.from(seriesRows.flatMap((row) => [view.map[2 * row], view.map[2 * row + 1]])),
    });
    const size = getSymbolSize(rows.length + dimmedRows.length);
    const series = [
      createSeries(dimmedRows, getThemeColor("dimmed"), size),
      ...members.map((seriesRows, cluster) =>
        createSeries(seriesRows, view.groups[cluster].color, Math.min(getSymbolSize(rows.length), Math.max(size, 6))),
      ),
      this.createLabelSeries(members),
    ];
    this.chart.setOption({ series }, { replaceMerge: "series" });
  }

  // Labels each cluster at the point nearest to its median. ECharts hides overlapping labels.
  createLabelSeries(members) {
    const { map, groups } = this.view;
    const labels = members.flatMap((rows, cluster) => {
      if (rows.length === 0) return [];
      const getMedian = (axis) =>
        Int16Array.from(rows, (row) => map[2 * row + axis]).sort()[rows.length >> 1];
      const [x, y] = [getMedian(0), getMedian(1)];
      const getDistance = (row) => Math.hypot(map[2 * row] - x, map[2 * row + 1] - y);
      const row = rows.reduce((best, other) => (getDistance(other) < getDistance(best) ? other : best));
      const { name } = groups[cluster];
      const left = (this.chart.getWidth() * (map[2 * row] + MARGIN)) / AXIS_LENGTH;
      const halfWidth = echarts.format.getTextRect(name, LABEL_FONT).width / 2 + 2;
      const align = left < halfWidth ? "left" : left + halfWidth > this.chart.getWidth() ? "right" : "center";
      const top = (this.chart.getHeight() * (MAX_COORDINATE - map[2 * row + 1] + MARGIN)) / AXIS_LENGTH;
      return { name, value: map.slice(2 * row, 2 * row + 2), label: { align, position: top < 24 ? "bottom" : "top" } };
    });
    return {
      type: "scatter",
      silent: true,
      z: 5,
      symbolSize: 6,
      itemStyle: { color: "transparent", opacity: 1 },
      labelLayout: { hideOverlap: true },
      label: {
        show: true,
        formatter: ({ name }) => name,
        color: getThemeColor("ink"),
        textBorderColor: getThemeColor("card"),
        textBorderWidth: 4,
        fontFamily: "system-ui, sans-serif", // As LABEL_FONT.
        fontSize: 13,
        fontWeight: 600,
      },
      data: labels,
    };
  }

  getPosition(row) {
    return [this.view.map[2 * row], this.view.map[2 * row + 1]];
  }

  getPixel(position) {
    return this.chart.convertToPixel("grid", position);
  }

  // The dot nearest to the pointer, or null. Dots can be too small to hit exactly.
  findDot({ offsetX, offsetY }) {
    const [left, bottom] = this.getPixel([0, 0]);
    const [right, top] = this.getPixel([MAX_COORDINATE, MAX_COORDINATE]);
    const findNearest = (rows) => {
      let found = null;
      let minSquaredDistance = 14 ** 2;
      for (const row of rows) {
        const x = left + (this.view.map[2 * row] * (right - left)) / MAX_COORDINATE;
        const y = bottom + (this.view.map[2 * row + 1] * (top - bottom)) / MAX_COORDINATE;
        const squaredDistance = (x - offsetX) ** 2 + (y - offsetY) ** 2;
        if (squaredDistance < minSquaredDistance) [found, minSquaredDistance] = [{ row, x, y }, squaredDistance];
      }
      return found;
    };
    return findNearest(this.preferredRows) ?? findNearest(allRows);
  }

  // The visible range of each axis in percent, or null if the whole map is visible.
  getZoom() {
    return this.percentRanges.some(([start, end]) => end - start < 99.9) ? this.percentRanges : null;
  }

  setZoom(ranges) {
    const batch = (ranges ?? FULL_RANGES).map(([start, end], dataZoomIndex) => ({ dataZoomIndex, start, end }));
    this.chart.dispatchAction({ type: "dataZoom", batch });
  }

  // In the map's coordinates.
  getVisibleRanges() {
    return this.percentRanges.map((range) => range.map((percent) => (percent * AXIS_LENGTH) / 100 - MARGIN));
  }

  // Multiplies the magnification by `factor`. `centers` are in percent.
  zoom(factor, centers = this.percentRanges.map(([start, end]) => (start + end) / 2)) {
    const ranges = this.percentRanges.map(([start, end], axis) => {
      const span = clamp((end - start) / factor, 1, 100);
      const newStart = clamp(centers[axis] - span / 2, 0, 100 - span);
      return [newStart, newStart + span];
    });
    this.setZoom(ranges);
  }

  panToShow(position) {
    const isVisible = ([start, end], axis) => start < position[axis] && position[axis] < end;
    if (this.getVisibleRanges().every(isVisible)) return;
    this.zoom(1, position.map((coordinate) => (100 * (coordinate + MARGIN)) / AXIS_LENGTH));
  }

  setLasso(isOn) {
    this.lassoing = isOn;
    const brushOption = { brushType: isOn && "polygon" };
    this.chart.dispatchAction({ type: "takeGlobalCursor", key: "brush", brushOption });
  }
}
