// The map: its colours, zoom and scale bar.

const DRAG_PX = 4;

/** Returns a picture whose brightness is photons. With a selection, those pixels are bright and the rest grey. */
function shade({ shape: [rows, columns], full_light }, { layer, light, weighted, lit, colourOf }, { grey, gamma }) {
  const image = new ImageData(columns, rows);
  const levels = Array.from({ length: 1024 }, (_, level) => (level / 1023) ** gamma);
  const [bytes, values, none] = [image.data, layer.values, [grey, grey, grey]];
  for (let pixel = 0; pixel < values.length; pixel++) {
    const isShown = !Number.isNaN(values[pixel]) && (!lit || lit[pixel]);
    const colour = isShown ? colourOf(values[pixel]) : none;
    const level = levels[clamp((1023 * light[pixel]) / full_light, 0, 1023) | 0];
    const brightness = isShown && (lit || !weighted) ? 1 : level;
    for (let part = 0; part < 3; part++) bytes[4 * pixel + part] = colour[part] * brightness;
    bytes[4 * pixel + 3] = 255;
  }
  return bitmapOf(image);
}

/** Shows a picture on a canvas, and tells `onPick` the row and column of a click. */
class MapView {
  zoom = 1;
  centre = [0.5, 0.5];

  constructor(canvas, onPick) {
    this.canvas = canvas;
    let pressed = null;
    canvas.onpointerdown = (event) => {
      pressed = { x: event.offsetX, y: event.offsetY, centre: this.centre, moved: false };
      canvas.setPointerCapture(event.pointerId);
    };
    canvas.onpointermove = (event) => {
      if (!pressed || this.zoom === 1) return;
      const moves = [event.offsetY - pressed.y, event.offsetX - pressed.x];
      pressed.moved ||= Math.hypot(...moves) > DRAG_PX;
      if (!pressed.moved) return;
      this.centre = pressed.centre.map((at, axis) => at - moves[axis] / this.scale / this.shape[axis]);
      this.draw();
    };
    canvas.onpointerup = (event) => {
      if (pressed && !pressed.moved) onPick(this.#pointOf(event).map(Math.floor));
      pressed = null;
    };
    canvas.onwheel = (event) => {
      if (!event.ctrlKey && !event.metaKey) return;
      event.preventDefault();
      const before = this.zoom;
      this.zoom = clamp(before * 1.25 ** -Math.sign(event.deltaY), 1, 100);
      const held = this.#pointOf(event).map((at, axis) => at / this.shape[axis]);
      this.centre = held.map((at, axis) => at + ((this.centre[axis] - at) * before) / this.zoom);
      this.draw();
    };
  }

  #pointOf(event) {
    return [event.offsetY, event.offsetX].map((at, axis) => (at - this.origin[axis]) / this.scale);
  }

  show(picture, pixelUm) {
    Object.assign(this, { picture, pixelUm, shape: [picture.height, picture.width] });
    this.canvas.style.aspectRatio = Math.min(picture.width / picture.height, 6);
  }

  draw() {
    const { pen, width, height } = penFor(this.canvas);
    const room = [height, width];
    this.scale = this.zoom * Math.min(height / this.shape[0], width / this.shape[1]);
    this.centre = this.centre.map((at, axis) => {
      const half = Math.min(room[axis] / this.scale / this.shape[axis], 1) / 2;
      return clamp(at, half, 1 - half);
    });
    this.origin = this.centre.map((at, axis) => room[axis] / 2 - at * this.shape[axis] * this.scale);
    const [top, left] = this.origin;
    pen.imageSmoothingEnabled = this.scale < 2;
    pen.drawImage(this.picture, left, top, this.shape[1] * this.scale, this.shape[0] * this.scale);
    Object.assign(pen, { strokeStyle: "white", lineWidth: 1.5, shadowColor: "black", shadowBlur: 3 });
    if (this.square) {
      const [row, column, side] = this.square.map((length) => length * this.scale);
      const margin = Math.max((12 - side) / 2, 0);
      pen.strokeRect(left + column - margin, top + row - margin, side + 2 * margin, side + 2 * margin);
    }
    if (this.pixelUm) {
      const lengthUm = Number(((width / 8 / this.scale) * this.pixelUm).toPrecision(1));
      const length = (lengthUm / this.pixelUm) * this.scale;
      Object.assign(pen, { fillStyle: "white", textAlign: "center" });
      pen.fillRect(width - 14 - length, height - 30, length, 4);
      pen.fillText(`${lengthUm} µm`, width - 14 - length / 2, height - 11);
    }
  }
}
