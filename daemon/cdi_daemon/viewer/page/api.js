// The viewer's server. The page asks for an update only when it has drawn the last, so nothing ever queues.

async function ask(path, query = {}) {
  const response = await fetch(`api/${path}?${new URLSearchParams(query)}`, { cache: "no-store" });
  if (!response.ok) throw new Error(await response.text());
  return response;
}

export const json = async (path, query) => (await ask(path, query)).json();

/** An update is the length of its JSON, the JSON, then each image as float32. */
export async function update(query) {
  const bytes = await (await ask("update", query)).arrayBuffer();
  const length = new DataView(bytes).getUint32(0, true);
  const state = JSON.parse(new TextDecoder().decode(new Uint8Array(bytes, 4, length)));
  const { cycle } = state;
  if (cycle) {
    const pixels = cycle.shape[0] * cycle.shape[1];
    Object.values(cycle.images).forEach((image, index) => {
      image.values = new Float32Array(bytes, 4 + length + 4 * index * pixels, pixels);
    });
    cycle.serial = state.serial;
  }
  return state;
}
