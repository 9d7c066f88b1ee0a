// Reading back what packing.py wrote.

const TYPES = { uint8: Uint8Array, uint16: Uint16Array, uint32: Uint32Array, float32: Float32Array };

async function unpack({ type, text }) {
  const deflated = Uint8Array.fromBase64?.(text) ?? Uint8Array.from(atob(text), (byte) => byte.charCodeAt(0));
  const stream = new Blob([deflated]).stream().pipeThrough(new DecompressionStream("deflate"));
  const planes = new Uint8Array(await new Response(stream).arrayBuffer());
  const width = TYPES[type].BYTES_PER_ELEMENT;
  const length = planes.length / width;
  const bytes = new Uint8Array(planes.length);
  for (let plane = 0; plane < width; plane++) {
    for (let at = 0; at < length; at++) bytes[at * width + plane] = planes[plane * length + at];
  }
  return new TYPES[type](bytes.buffer);
}

/** Returns a copy in which every packed array is unpacked. */
async function unpacked(value) {
  if (value === null || typeof value !== "object") return value;
  if (Array.isArray(value)) return Promise.all(value.map(unpacked));
  if (Object.hasOwn(TYPES, value.type) && "text" in value) return unpack(value);
  const entries = Object.entries(value).map(async ([key, item]) => [key, await unpacked(item)]);
  return Object.fromEntries(await Promise.all(entries));
}

/** Returns the counts, fit and residuals of one square of a tile. What was not fitted is NaN. */
function decayOf(tile, index) {
  const delays = tile.delay_ns.length;
  const own = (values) => values[Math.min(index, values.length - 1)];
  const numbers = Object.fromEntries(Object.entries(tile.numbers).map(([name, values]) => [name, values[index]]));
  const counts = Array.from(tile.counts.subarray(index * delays, (index + 1) * delays));
  let level = 0;
  const model = Array.from(tile.model.subarray(index * delays, (index + 1) * delays), (change, delay) => {
    level += (change >>> 1) ^ -(change & 1);
    return tile.used[delay] && Number.isFinite(numbers.chi2) ? (level * tile.model_step) ** 4 : NaN;
  });
  const residuals = model.map((expected, delay) => {
    const lost = own(tile.per_frame) * tile.frame_scale[delay] * expected ** 2;
    return (counts[delay] - expected) / Math.sqrt(Math.max(own(tile.floor) + tile.gain * expected - lost, 1e-3));
  });
  return { delays: Array.from(tile.delay_ns), counts, model, residuals, numbers };
}
