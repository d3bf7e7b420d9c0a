// An image's values as colours: a stretch, a colour map, and hatching where the probes are blind.

const STEADY_DECADES = 0.35; // limits follow the data only past this, or the picture would flicker
const HATCH = [0xff4a4038, 0xffc8beb4]; // little-endian RGBA

export class Bitmap {
  canvas = document.createElement("canvas");
  ramp = Object.assign(document.createElement("canvas"), { width: 256, height: 1 });
  limits = null;

  /** `colours` holds 256 RGBA entries. A cyclic image is a phase; any other is stretched logarithmically. */
  constructor(colours, cyclic) {
    const bytes = Uint8ClampedArray.from(colours.flat());
    this.palette = new Uint32Array(bytes.buffer);
    this.cyclic = cyclic;
    this.ramp.getContext("2d").putImageData(new ImageData(bytes, 256), 0, 0);
  }

  paint({ values, limits }, blind, [height, width]) {
    const strayed = (limit, index) => Math.abs(Math.log10(limit / this.limits[index])) > STEADY_DECADES;
    if (!this.limits || limits.some(strayed)) this.limits = limits;
    const stretch = this.cyclic ? (value) => value : Math.log;
    const [low, high] = this.limits.map(stretch);
    const [floor, gain] = [this.limits[0], 255 / (high - low)];
    const picture = new ImageData(width, height);
    const pixels = new Uint32Array(picture.data.buffer);
    for (let y = 0; y < height; y++) {
      const row = (height - 1 - y) * width; // y is up
      for (let x = 0; x < width; x++) {
        const value = values[y * width + x];
        if (blind?.[y * width + x]) pixels[row + x] = HATCH[(x + y) % 3 ? 0 : 1];
        else if (value > floor) pixels[row + x] = this.palette[Math.min(255, (stretch(value) - low) * gain) | 0];
        else if (value <= floor) pixels[row + x] = this.palette[0];
      }
    }
    if (this.canvas.width !== width || this.canvas.height !== height) Object.assign(this.canvas, { width, height });
    this.canvas.getContext("2d").putImageData(picture, 0, 0);
  }
}

/** The edge of a mask, as a path in pixels from its lower left corner. */
export function outline(mask, [height, width]) {
  const path = new Path2D();
  const inside = (x, y) => x >= 0 && x < width && mask[y * width + x] > 0;
  for (let y = 0; y <= height; y++) {
    for (let x = 0; x <= width; x++) {
      if (inside(x, y) !== inside(x - 1, y)) path.moveTo(x, y), path.lineTo(x, y + 1);
      if (inside(x, y) !== inside(x, y - 1)) path.moveTo(x, y), path.lineTo(x + 1, y);
    }
  }
  return path;
}
