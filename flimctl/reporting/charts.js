// The plots beside the map.

const FONT = "12px system-ui, sans-serif";
const FIT_COLOUR = "crimson";
const HISTOGRAM_BINS = 140;

const clamp = (value, low, high) => Math.min(Math.max(value, low), high);
const digits = (value, count) => (Number.isFinite(value) ? String(Number(value.toPrecision(count))) : "none");
const extent = (values) => {
  const known = values.filter(Number.isFinite);
  return known.length ? [Math.min(...known), Math.max(...known)] : [0, 1];
};

/** Clears a canvas, and returns a pen for it that works in CSS pixels. */
function penFor(canvas) {
  const [width, height] = [canvas.clientWidth, canvas.clientHeight];
  canvas.width = Math.round(width * devicePixelRatio);
  canvas.height = Math.round(height * devicePixelRatio);
  const pen = canvas.getContext("2d");
  pen.scale(devicePixelRatio, devicePixelRatio);
  pen.font = FONT;
  return { pen, width, height };
}

function bitmapOf(image) {
  const bitmap = new OffscreenCanvas(image.width, image.height);
  bitmap.getContext("2d").putImageData(image, 0, 0);
  return bitmap;
}

function evenTicks([low, high], most) {
  const rough = (high - low) / most;
  const step = [1, 2, 5, 10].map((size) => size * 10 ** Math.floor(Math.log10(rough))).find((size) => size >= rough);
  const first = Math.ceil(low / step);
  return Array.from({ length: Math.floor(high / step) - first + 1 }, (_, at) => (first + at) * step);
}

/** Axes on a canvas. A logarithmic y is linear near zero, so that empty bins show. */
class Chart {
  constructor(canvas, { x, y, xLabel = "", yLabel = "", log = false, left = 52, below = 0 }) {
    const { pen, width, height } = penFor(canvas);
    const [top, right, bottom] = [6, width - 10, height - (xLabel ? 36 : 6) - below];
    const scale = log ? (value) => Math.asinh(2 * value) : (value) => value;
    Object.assign(this, { pen, left, top, right, bottom });
    this.x = (value) => left + ((value - x[0]) / (x[1] - x[0])) * (right - left);
    this.y = (value) => bottom - ((scale(value) - scale(y[0])) / (scale(y[1]) - scale(y[0]))) * (bottom - top);
    this.valueAt = (event) => [
      x[0] + ((event.offsetX - left) / (right - left)) * (x[1] - x[0]),
      y[0] + ((bottom - event.offsetY) / (bottom - top)) * (y[1] - y[0]),
    ];
    pen.strokeStyle = "#888";
    pen.fillStyle = "#222";
    pen.strokeRect(left, top, right - left, bottom - top);
    pen.textAlign = "center";
    for (const tick of xLabel ? evenTicks(x, Math.max((right - left) / 60, 2)) : []) {
      pen.fillRect(this.x(tick) - 0.5, bottom + below, 1, 4);
      pen.fillText(digits(tick, 6), this.x(tick), bottom + below + 16);
    }
    pen.fillText(xLabel, (left + right) / 2, height - 4);
    const decades = [0, ...Array.from({ length: Math.log10(Math.max(y[1], 1)) + 1 }, (_, power) => 10 ** power)];
    pen.textAlign = "right";
    for (const tick of !yLabel ? [] : log ? decades : evenTicks(y, Math.max((bottom - top) / 30, 3))) {
      pen.fillRect(left - 4, this.y(tick) - 0.5, 4, 1);
      pen.fillText(tick >= 1e4 ? tick.toExponential().replace("+", "") : digits(tick, 4), left - 6, this.y(tick) + 4);
    }
    pen.save();
    pen.textAlign = "center";
    pen.rotate(-Math.PI / 2);
    pen.fillText(yLabel, -(top + bottom) / 2, 11);
    pen.restore();
  }

  line(xs, ys, colour, width = 1.5) {
    this.pen.beginPath();
    ys.forEach((y, at) => {
      if (Number.isFinite(y)) this.pen[Number.isFinite(ys[at - 1]) ? "lineTo" : "moveTo"](this.x(xs[at]), this.y(y));
    });
    Object.assign(this.pen, { strokeStyle: colour, lineWidth: width }).stroke();
  }

  dots(xs, ys, colour, radius = xs.length > 100 ? 1.3 : 2.2) {
    this.pen.fillStyle = colour;
    ys.forEach((y, at) => {
      this.pen.beginPath();
      this.pen.arc(this.x(xs[at]), this.y(y), radius, 0, 2 * Math.PI);
      this.pen.fill();
    });
  }
}

function drawDecay(upper, lower, { delays, counts, model, residuals }, log) {
  const margin = 0.02 * (delays.at(-1) - delays[0]) || 1;
  const x = [delays[0] - margin, delays.at(-1) + margin];
  const [lowest, highest] = extent([...counts, ...model]);
  const y = [Math.min(lowest, 0), Math.max(highest, 1) * (log ? 1.4 : 1.06)];
  const decay = new Chart(upper, { x, y, yLabel: "counts", log });
  decay.dots(delays, counts, "#555");
  decay.line(delays, model, FIT_COLOUR);
  const reach = 1.1 * Math.max(3, ...extent(residuals).map(Math.abs));
  const misfit = new Chart(lower, { x, y: [-reach, reach], xLabel: "delay (ns)", yLabel: "residual (σ)" });
  misfit.line(x, [0, 0], FIT_COLOUR, 1);
  misfit.dots(delays, residuals, "#555");
}

/** Draws the photons at each value over a colour bar. With a selection, the rest is pale. */
function drawHistogram(canvas, { layer, light, limits: [low, high], lit, colourOf }) {
  const x = [low - 0.15 * (high - low), high + 0.15 * (high - low)];
  const width = (x[1] - x[0]) / HISTOGRAM_BINS;
  const [all, chosen] = [new Float64Array(HISTOGRAM_BINS), new Float64Array(HISTOGRAM_BINS)];
  for (let pixel = 0; pixel < light.length; pixel++) {
    const bin = Math.floor((layer.values[pixel] - x[0]) / width);
    if (bin >= 0 && bin < HISTOGRAM_BINS && light[pixel] > 0) {
      all[bin] += light[pixel];
      if (!lit || lit[pixel]) chosen[bin] += light[pixel];
    }
  }
  const y = [0, 1.05 * Math.max(...all) || 1];
  const chart = new Chart(canvas, { x, y, xLabel: layer.label, left: 10, below: 14 });
  all.forEach((photons, bin) => {
    const [from, to] = [bin, bin + 1].map((edge) => Math.round(chart.x(x[0] + edge * width)));
    chart.pen.fillStyle = "#ddd";
    chart.pen.fillRect(from, chart.bottom, to - from, chart.y(photons) - chart.bottom);
    chart.pen.fillStyle = `rgb(${colourOf(x[0] + (bin + 0.5) * width)})`;
    chart.pen.fillRect(from, chart.bottom, to - from, chart.y(chosen[bin]) - chart.bottom);
    chart.pen.fillRect(from, chart.bottom + 3, to - from, 11);
  });
  Object.assign(chart.pen, { fillStyle: "#222", textAlign: "left" }).fillText("photons", chart.left + 6, 20);
}

/** Returns a picture of how many pixels lie in each cell of the phasor plane. */
function phasorDensity([columns, rows], { cells: [height, width], outside }) {
  const pixels = new Uint32Array(height * width);
  for (let at = 0; at < columns.length; at++) {
    if (columns[at] !== outside) pixels[(height - 1 - rows[at]) * width + columns[at]]++;
  }
  const most = pixels.reduce((a, b) => Math.max(a, b));
  const image = new ImageData(width, height);
  pixels.forEach((count, cell) => {
    const depth = Math.log1p(count) / Math.log1p(most);
    if (count) image.data.set([130 * (1 - depth) ** 2, 205 * (1 - depth) + 20, 200 - 110 * depth, 255], 4 * cell);
  });
  return bitmapOf(image);
}

function drawPhasors(canvas, { density, marks }, { plane, circle, point }) {
  const [y, x] = plane.cells.map((cells) => [plane.lowest, plane.lowest + cells * plane.cell]);
  const chart = new Chart(canvas, { x, y, xLabel: "g", yLabel: "s", left: 44 });
  const { pen, left, top, right, bottom } = chart;
  pen.beginPath();
  pen.rect(left, top, right - left, bottom - top);
  pen.clip();
  pen.drawImage(density, left, top, right - left, bottom - top);
  const arc = (g, s, radius, turn, colour, width) => {
    const angles = Array.from({ length: 91 }, (_, at) => (at / 90) * turn * 2 * Math.PI);
    chart.line(angles.map((a) => g + radius * Math.cos(a)), angles.map((a) => s + radius * Math.sin(a)), colour, width);
  };
  arc(0.5, 0, 0.5, 0.5, "#666", 0.8);
  for (const [label, [g, s]] of Object.entries(marks)) {
    chart.dots([g], [s], "black", 2);
    pen.textAlign = g < 0.4 ? "right" : "left";
    pen.fillText(label, chart.x(g) + (g < 0.4 ? -5 : 5), chart.y(s) - 5);
  }
  if (circle) arc(circle.g, circle.s, circle.radius, 1, "darkorange", 2);
  if (point) chart.dots([point[0]], [point[1]], FIT_COLOUR, 3.5);
  return chart;
}
