// The page's state and its controls. Text from the data reaches the page only as text nodes.

const CLICK_RADIUS = 0.03;
const ARROWS = { ArrowUp: [-1, 0], ArrowDown: [1, 0], ArrowLeft: [0, -1], ArrowRight: [0, 1] };

const byId = (id) => document.getElementById(id);
const content = JSON.parse(byId("content").textContent);
const map = new MapView(byId("map"), pick);
const at = { ...content.views[0].at };
/** The image on show, unpacked, and the reader's choices. */
const state = { view: null, name: null, limits: null, point: null, circle: null, lit: null };
let latestRequest = 0;
let phasorChart = null;

function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

const layerOf = (view, name = state.name) => view.layers.find((layer) => layer.name === name);
const matches = (view, ...free) => Object.keys(at).every((dim) => free.includes(dim) || view.at[dim] === at[dim]);

function colourOf(value) {
  const [low, high] = state.limits;
  return content.colours[clamp((256 * (value - low)) / (high - low), 0, 255) | 0];
}

/** All images of a channel share their colours, so that they can be compared. */
function resetLimits() {
  const alike = content.views.filter((view) => view.at.channel === at.channel);
  const ranges = alike.map((view) => layerOf(view)?.limits).filter(Boolean);
  // An empty well's range is that of its noise, so the most extreme ones are left out.
  const end = (side) => ranges.map((range) => range[side]).sort((a, b) => (side ? b - a : a - b));
  state.limits = [0, 1].map((side) => Number((end(side)[Math.floor(ranges.length / 20)] ?? side).toPrecision(3)));
  [byId("low").value, byId("high").value] = state.limits;
}

async function showView() {
  const request = ++latestRequest;
  const packed = content.views.find((view) => matches(view));
  document.body.ariaBusy = "true";
  const view = packed && (await unpacked(packed));
  if (request !== latestRequest) return;
  for (const { dim } of content.choices) byId(`choice-${dim}`).value = at[dim];
  byId("missing").hidden = Boolean(view);
  byId("right").hidden = !view;
  byId("map-figure").hidden = !view || view.shape[0] * view.shape[1] === 1;
  if (view) {
    const isOtherChannel = state.view?.at.channel !== view.at.channel;
    state.view = view;
    if (!layerOf(view) || isOtherChannel) {
      state.name = (layerOf(view) ?? view.layers[0]).name;
      resetLimits();
    }
    byId("layer").replaceChildren(...view.layers.map(({ name, label }) => new Option(label, name)));
    byId("layer").value = state.name;
    byId("controls").hidden = byId("map-figure").hidden && !content.choices.length;
    byId("phasor-figure").hidden = !view.phasor;
    byId("picture").hidden = !view.picture;
    if (view.picture) byId("picture").src = view.picture;
    byId("reduction").textContent = view.step > 1 ? `A pixel here is ${squareOf(view.step)} recorded ones.` : "";
    view.density = view.phasor && phasorDensity(view.phasor, content.plane);
    listNumbers(view);
    state.point = state.point?.every((index, axis) => index < view.shape[axis]) ? state.point : brightPoint(view);
    select(state.circle);
    pick(state.point);
  } else {
    drawPlate();
  }
  document.body.ariaBusy = "false";
}

const squareOf = (side) => `${digits(side, 3)} × ${digits(side, 3)}`;

function listNumbers(view) {
  const means = view.shape[0] * view.shape[1] > 1 ? view.layers : [];
  const rows = [...means.map(({ label, mean }) => [`mean ${label}`, digits(mean, 4)]), ...Object.entries(view.numbers)];
  const cells = ([key, value]) => [element("th", {}, key), element("td", {}, value)];
  byId("numbers").replaceChildren(...rows.map((row) => element("tr", {}, ...cells(row))));
}

/** Returns a pixel with an answer that is bright, but not the brightest, which is often a flaw. */
function brightPoint(view) {
  const [values, light] = [view.layers[0].values, layerOf(view, view.light).values];
  const [rows, columns] = view.shape;
  let best = { cost: Infinity, point: [0, 0] };
  for (let pixel = 0; pixel < values.length; pixel++) {
    const [row, column] = [Math.floor(pixel / columns), pixel % columns];
    const offCentre = Math.abs(row / rows - 0.5) + Math.abs(column / columns - 0.5);
    const cost = Math.abs(light[pixel] / view.full_light - 0.9) + 0.2 * offCentre + 9 * Number.isNaN(values[pixel]);
    if (cost < best.cost) best = { cost, point: [row, column] };
  }
  return best.point;
}

function recolour() {
  const { view, limits, lit } = state;
  const look = { layer: layerOf(view), light: layerOf(view, view.light).values, limits, lit, colourOf };
  drawPlate();
  if (byId("map-figure").hidden) return;
  map.show(shade(view, { ...look, weighted: byId("weighted").checked }, content), view.pixel_um);
  map.draw();
  drawHistogram(byId("histogram"), look);
}

/** Shows the decay at a row and column of the map, from the tile whose centre is nearest. */
function pick(point) {
  const { view } = state;
  const candidates = view.tiles.map((tile, number) => {
    const within = point.map((index, axis) => (index + 0.5 - tile.corner[axis]) * view.step);
    const isInside = point.every((index, axis) => {
      const offset = index - tile.corner[axis];
      return offset >= 0 && offset * view.step < tile.field[axis];
    });
    const distance = Math.hypot(...within.map((index, axis) => index / tile.field[axis] - 0.5));
    return { tile, number, within, distance, isInside };
  });
  const [found] = candidates.filter(({ isInside }) => isInside).sort((a, b) => a.distance - b.distance);
  if (!found) return;
  state.point = point;
  const { tile, number, within } = found;
  const [row, column] = within.map((index, axis) => Math.min(Math.floor(index / tile.binning), tile.shape[axis] - 1));
  const decay = decayOf(tile, row * tile.shape[1] + column);
  drawDecay(byId("decay"), byId("residuals"), decay, content.log);

  const span = (index, axis) => {
    const [first, last] = [index * tile.binning, Math.min((index + 1) * tile.binning, tile.field[axis]) - 1];
    return first === last ? first : `${first}–${last}`;
  };
  const where = `${view.tiles.length > 1 ? `tile ${number}, ` : ""}y ${span(row, 0)}, x ${span(column, 1)}`;
  const isSingle = byId("map-figure").hidden;
  byId("place").textContent = isSingle ? "Decay" : `Decay at ${where}`;
  byId("fit").textContent = fitInWords(decay.numbers, tile.own_fit);
  const pixel = point[0] * view.shape[1] + point[1];
  const readings = view.layers.map(({ label, values }, order) => `${label} ${digits(values[pixel], order ? 3 : 4)}`);
  const status = view.status ? [view.statuses[view.status[pixel]]] : [];
  byId("readout").textContent = isSingle ? status : `Map at this pixel: ${[...readings, ...status].join(" · ")}`;
  const side = tile.binning / view.step;
  map.square = [tile.corner[0] + row * side, tile.corner[1] + column * side, side];
  if (!isSingle) map.draw();
  redrawPhasors();
}

function fitInWords(numbers, isOwn) {
  if (!Number.isFinite(numbers.chi2)) return "No fit: too few photons, or none that converged.";
  const lifetimes = ["", "_1", "_2", "_3"]
    .filter((suffix) => `tau${suffix}` in numbers)
    .map((suffix) => {
      const share = `fraction${suffix}` in numbers ? ` (${Math.round(100 * numbers[`fraction${suffix}`])} %)` : "";
      return `${numbers[`tau${suffix}`].toFixed(3)} ± ${digits(numbers[`tau_sd${suffix}`], 2)} ns${share}`;
    });
  const whose = isOwn ? "Fit" : "For comparison, one lifetime from lsq";
  return `${whose}: ${lifetimes.join(", ")}; χ² ${numbers.chi2.toFixed(2)}`;
}

const centreOfCell = (cell) => content.plane.lowest + (cell + 0.5) * content.plane.cell;

function redrawPhasors() {
  const { view, circle, point } = state;
  if (!view.phasor) return;
  const cells = view.phasor.map((part) => part[point[0] * view.shape[1] + point[1]]);
  const marked = cells[0] === content.plane.outside ? null : cells.map(centreOfCell);
  phasorChart = drawPhasors(byId("phasor"), view, { plane: content.plane, circle, point: marked });
}

/** Lights up the pixels whose phasors lie in a circle, or all again for null. */
function select(circle) {
  const { view } = state;
  Object.assign(state, { circle, lit: null });
  byId("clear").hidden = !circle;
  byId("selected").textContent = "Click, or drag out a circle, to light up those pixels.";
  if (circle && view.phasor) {
    const [[columns, rows], layer, light] = [view.phasor, layerOf(view), layerOf(view, view.light).values];
    const total = { pixels: 0, photons: 0, sum: 0 };
    state.lit = new Uint8Array(columns.length);
    for (let pixel = 0; pixel < columns.length; pixel++) {
      const away = (centreOfCell(columns[pixel]) - circle.g) ** 2 + (centreOfCell(rows[pixel]) - circle.s) ** 2;
      if (columns[pixel] === content.plane.outside || away > circle.radius ** 2) continue;
      state.lit[pixel] = 1;
      total.pixels++;
      if (Number.isNaN(layer.values[pixel] * light[pixel])) continue;
      total.photons += light[pixel];
      total.sum += light[pixel] * layer.values[pixel];
    }
    const mean = digits(total.sum / total.photons, 4);
    byId("selected").textContent = `${total.pixels.toLocaleString("en")} pixels, mean ${layer.label} ${mean}`;
  }
  recolour();
  redrawPhasors();
}

function drawPlate() {
  if (!content.plate) return;
  const { rows, columns, places } = content.plate;
  const labels = content.choices.find(({ dim }) => dim === "position").entries;
  const wells = Map.groupBy(
    content.views.filter((view) => matches(view, "position")),
    (view) => String(places[view.at.position]),
  );
  const wellButton = (row, column) => {
    const fields = wells.get(String([row, column])) ?? [];
    const known = fields.filter((view) => Number.isFinite(layerOf(view)?.mean));
    const total = (term) => known.reduce((sum, view) => sum + term(view) * layerOf(view, view.light).mean, 0);
    const mean = total((view) => layerOf(view).mean) / total(() => 1);
    const button = element("button", { disabled: !fields.length, name: `${rows[row]}${column + 1}` });
    if (!fields.length) return button;
    const colour = Number.isFinite(mean) ? colourOf(mean) : [178, 178, 178];
    Object.assign(button.style, { background: `rgb(${colour})`, color: colour[1] > 110 ? "black" : "white" });
    const current = fields.findIndex((view) => view.at.position === at.position);
    return Object.assign(button, {
      textContent: columns <= 12 && Number.isFinite(mean) ? mean.toPrecision(3) : "",
      title: `${labels[fields[0].at.position].label}: ${digits(mean, 4)}`,
      ariaPressed: String(current >= 0),
      // Clicking a well again goes on to its next field.
      onclick: () => choose("position", fields[(current + 1) % fields.length].at.position),
    });
  };
  const across = Array.from({ length: columns }, (_, column) => column);
  byId("plate").style.gridTemplateColumns = `1.6em repeat(${columns}, minmax(0, 1fr))`;
  byId("plate").replaceChildren(
    ...["", ...across.map((column) => column + 1)].map((label) => element("span", {}, label)),
    ...rows.flatMap((name, row) => [element("span", {}, name), ...across.map((column) => wellButton(row, column))]),
  );
}

function choose(dim, index) {
  at[dim] = index;
  showView();
}

for (const { dim, entries } of content.choices) {
  const options = entries.map((entry) => new Option(entry.label, entry.at));
  const onchange = (event) => choose(dim, Number(event.target.value));
  byId("choices").append(element("label", {}, `${dim} `, element("select", { id: `choice-${dim}`, onchange }, ...options)));
}
byId("plate-figure").hidden = !content.plate;
byId("layer").onchange = (event) => {
  state.name = event.target.value;
  resetLimits();
  select(state.circle);
};
byId("low").onchange = byId("high").onchange = () => {
  const limits = [byId("low").valueAsNumber, byId("high").valueAsNumber];
  if (!(limits[0] < limits[1])) return;
  state.limits = limits;
  recolour();
};
byId("weighted").onchange = recolour;
byId("clear").onclick = () => select(null);
byId("map").onkeydown = (event) => {
  if (!Object.hasOwn(ARROWS, event.key)) return;
  event.preventDefault();
  pick(state.point.map((index, axis) => index + ARROWS[event.key][axis] * Math.ceil(map.square[2])));
};
byId("phasor").onpointerdown = (event) => {
  const [g, s] = phasorChart.valueAt(event);
  event.target.setPointerCapture(event.pointerId);
  select({ g, s, radius: CLICK_RADIUS });
};
byId("phasor").onpointermove = (event) => {
  if (!event.target.hasPointerCapture(event.pointerId)) return;
  const [g, s] = phasorChart.valueAt(event);
  const radius = Math.hypot(g - state.circle.g, s - state.circle.s);
  if (radius > content.plane.cell) select({ ...state.circle, radius });
};
await showView();
new ResizeObserver(() => {
  recolour();
  pick(state.point);
}).observe(byId("controls").hidden ? byId("right") : byId("controls"));
