// The arrays that packing.py wrote. Each is unpacked when it is first needed.

async function inflate({ bytes, kind, shape }) {
  const text = atob(bytes);
  const packed = new Uint8Array(text.length);
  for (let at = 0; at < text.length; at++) packed[at] = text.charCodeAt(at);
  const stream = new Blob([packed]).stream().pipeThrough(new DecompressionStream("deflate"));
  const planes = new Uint8Array(await new Response(stream).arrayBuffer());
  const flat = kind === "weights" ? planes : interleaved(planes, kind === "exact" ? Float32Array : Int32Array);
  const decode = { weights: weightOf, rounded: (hundredths) => hundredths / 100, exact: (number) => number }[kind];

  // One vector, by its leading indices. An axis of length 1 serves any index.
  function row(...indices) {
    const start = indices.reduce((offset, index, axis) => offset * shape[axis] + (index % shape[axis]), 0);
    return Array.from(flat.subarray(start * shape.at(-1), (start + 1) * shape.at(-1)), decode);
  }
  return { flat, shape, row, rows: (head) => range(shape[1]).map((at) => row(head, at)) };
}

function interleaved(planes, Type) {
  const [bytes, count] = [new Uint8Array(planes.length), planes.length / 4];
  for (let plane = 0; plane < 4; plane++) {
    for (let at = 0; at < count; at++) bytes[4 * at + plane] = planes[plane * count + at];
  }
  return new Type(bytes.buffer);
}

const weightOf = (code) => (code < 100 ? code / 1000 : (code - 90) / 100);
const percent = (weight) => `${(100 * weight).toFixed(weight < 0.1 ? 1 : 0)}%`;
const unpack = (packed) => packed && (packed.unpacked ??= inflate(packed));

async function unpackAll(arrays) {
  const entries = arrays.map(async ([name, packed]) => [name, await unpack(packed)]);
  return Object.fromEntries(await Promise.all(entries));
}
