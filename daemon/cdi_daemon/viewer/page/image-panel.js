// One image with its axes, colour bar and markers. Zoom and pan go through the viewport that all images share.

import { Bitmap, outline } from "./bitmap.js";
import { fixed, scientific } from "./format.js";
import { mark } from "./markers.js";
import { linearScale, logScale } from "./scales.js";
import { Surface, colour } from "./surface.js";

const PHASE_TICKS = [[-Math.PI, "−π"], [0, "0"], [Math.PI, "π"]];
const CLICK_REACH = 1.5;
const DRAG_START = 0.3;

export class ImagePanel {
  #cycle = null;
  #image = null;
  #drag = null;

  /** `page` has the shared `viewport`, `selection` and `point(place)`. */
  constructor(figure, colours, page) {
    Object.assign(this, { page, figure, marked: "marked" in figure.dataset });
    this.readout = figure.querySelector("output");
    this.bitmap = new Bitmap(colours[figure.dataset.image], figure.dataset.image === "phase");
    this.surface = new Surface(figure.querySelector("canvas"), () => this.draw());
    this.#listen(this.surface.canvas);
  }

  show(cycle) {
    const name = this.figure.dataset.image;
    this.#cycle = cycle;
    this.#image = cycle.images[name];
    if (this.#image) this.bitmap.paint(this.#image, name === "raw" ? null : cycle.images.blind?.values, cycle.shape);
  }

  draw() {
    const { surface } = this;
    const { x, y, reach } = this.page.viewport.square;
    const [box, bar] = this.#layout();
    this.x = linearScale([x - reach, x + reach], [box.left, box.right]);
    this.y = linearScale([y - reach, y + reach], [box.bottom, box.top]);
    this.#drawSurround(box, bar);
    surface.fill(box, colour.well);
    if (this.#image) surface.inside(box, () => this.#drawImage());
    else surface.text(this.#cycle ? "not measured" : "no data yet", this.x.at(x), this.y.at(y));
    this.read();
  }

  /** Show this image's value under the pointer, whichever image it is over. */
  read() {
    const value = this.#valueAt(this.page.pointer);
    const text = value === undefined ? "" : this.bitmap.cyclic ? `${fixed(value, 2)} rad` : scientific(value, 2);
    if (this.readout.value !== text) this.readout.value = text;
  }

  #valueAt(place) {
    if (!place || !this.#image) return undefined;
    const { extent_lod: [left, right, bottom, top], shape: [height, width] } = this.#cycle;
    const column = Math.floor(((place[0] - left) / (right - left)) * width);
    const row = Math.floor(((place[1] - bottom) / (top - bottom)) * height);
    return column >= 0 && column < width ? this.#image.values[row * width + column] : undefined;
  }

  /** The image's box and the colour bar's, which goes below or beside, whichever leaves the larger image. */
  #layout() {
    const { width, height } = this.surface;
    const [withBarBelow, withBarBeside] = [Math.min(width - 3.4, height - 4.2), Math.min(width - 7, height - 1.9)];
    const below = withBarBelow > withBarBeside;
    const side = Math.max(1, withBarBelow, withBarBeside);
    const left = 2.5 + (width - side - (below ? 3.4 : 7)) / 2;
    const box = { left, top: 0.4, right: left + side, bottom: 0.4 + side };
    const bar = below
      ? { top: box.bottom + 1.8, bottom: box.bottom + 2.35 }
      : { left: box.right + 0.6, right: box.right + 1.15 };
    return [box, { ...box, ...bar, below }];
  }

  /** Text is slow to draw, so axes and bar are left as they are until something about them changes. */
  #drawSurround(box, bar) {
    const { surface } = this;
    const limits = this.#image && this.bitmap.limits;
    const surround = JSON.stringify([surface.fitted, this.page.viewport.square, limits]);
    if (surround === this.surround) return;
    this.surround = surround;
    surface.clear();
    surface.ticksBelow(box, this.x, this.x.ticks(2.4).filter(([value]) => this.x.at(value) > box.left + 0.4));
    surface.ticksBeside(box, this.y, this.y.ticks(2.4).filter(([value]) => this.y.at(value) < box.bottom - 0.2));
    surface.text("λ/D", box.left - 0.8, box.bottom + 0.85, { align: "right" });
    if (limits) this.#drawBar(bar, limits);
  }

  #drawBar(bar, limits) {
    const { surface, bitmap } = this;
    const places = bar.below ? [bar.left, bar.right] : [bar.bottom, bar.top];
    const scale = (bitmap.cyclic ? linearScale : logScale)(limits, places);
    const ticks = bitmap.cyclic ? PHASE_TICKS : scale.ticks(bar.below ? 2.6 : 1.2);
    const [width, height] = [bar.right - bar.left, bar.bottom - bar.top];
    surface.inside(bar, () => {
      surface.pen.transform(...(bar.below ? [width, 0, 0, -height] : [0, -height, width, 0]), bar.left, bar.bottom);
      surface.pen.drawImage(bitmap.ramp, 0, 0, 1, 1);
    });
    if (bar.below) surface.ticksBelow(bar, scale, ticks);
    else surface.ticksBeside(bar, scale, ticks, 1);
  }

  #drawImage() {
    const { surface, x, y } = this;
    const { extent_lod: [left, right, bottom, top], candidates } = this.#cycle;
    const [width, height] = [x.at(right) - x.at(left), y.at(bottom) - y.at(top)];
    surface.pen.drawImage(this.bitmap.canvas, x.at(left), y.at(top), width, height);
    if ("outlined" in this.figure.dataset) this.#drawRegion();
    const ring = Math.max(0.5, x.at(1.1) - x.at(0));
    const sizes = { planet: ring, undetermined: ring, speckle: Math.min(0.45, 0.24 * ring) };
    for (const { label, x_lod, y_lod } of this.marked ? candidates : []) {
      if (this.page.shows(label)) mark(surface, label, x.at(x_lod), y.at(y_lod), sizes[label]);
    }
    if (this.figure.id === "incoherent") this.#numberTracks(ring);
    const { place } = this.page.selection;
    if (place) mark(surface, "selected", x.at(place.x_lod), y.at(place.y_lod), ring + 0.3);
  }

  /** A pointer to each track, which may be too faint to be a candidate in this cycle. */
  #numberTracks(ring) {
    for (const { id, label, on_camera_lod: [x_lod, y_lod] } of this.page.tracks) {
      const [x, y] = [this.x.at(x_lod), this.y.at(y_lod) - ring];
      this.surface.line([[x, y - 0.2], [x, y - 0.8]], colour[label]);
      this.surface.text(String(id), x, y - 1.3, { fill: colour[label] });
    }
  }

  #drawRegion() {
    const { extent_lod: [left, right, bottom], shape, images } = this.#cycle;
    const { pen } = this.surface;
    const pixel = (this.x.at(right) - this.x.at(left)) / shape[1];
    pen.save();
    pen.transform(pixel, 0, 0, -pixel, this.x.at(left), this.y.at(bottom));
    Object.assign(pen, { strokeStyle: "#fff6", lineWidth: 0.07 / pixel }).stroke(outline(images.region.values, shape));
    pen.restore();
  }

  #listen(canvas) {
    const { viewport, selection } = this.page;
    const inPlane = ([across, down]) => [this.x.valueAt(across), this.y.valueAt(down)];
    const pointed = (event) => inPlane(this.surface.place(event));
    const zoom = (event) => {
      event.preventDefault();
      viewport.zoom(Math.exp(-event.deltaY / 400), ...pointed(event));
    };
    canvas.addEventListener("wheel", zoom, { passive: false });
    canvas.ondblclick = () => viewport.reset();
    canvas.onpointerleave = () => this.page.point(null);
    canvas.onpointercancel = () => (this.#drag = null);
    canvas.onpointerdown = (event) => {
      canvas.setPointerCapture(event.pointerId);
      this.#drag = { from: this.surface.place(event), held: pointed(event), moved: false };
    };
    canvas.onpointermove = (event) => {
      const [drag, place] = [this.#drag, this.surface.place(event)];
      const [x, y] = inPlane(place);
      if (drag) drag.moved ||= Math.hypot(place[0] - drag.from[0], place[1] - drag.from[1]) > DRAG_START;
      if (drag?.moved) viewport.pan(drag.held[0] - x, drag.held[1] - y);
      else this.page.point([x, y]);
    };
    canvas.onpointerup = (event) => {
      const reach_lod = Math.max(1.2, this.x.valueAt(CLICK_REACH) - this.x.valueAt(0));
      if (this.#drag && !this.#drag.moved) selection.pick(...pointed(event), reach_lod);
      this.#drag = null;
    };
  }
}
