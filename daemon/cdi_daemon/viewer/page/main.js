// Joins the parts of the page.

import * as api from "./api.js";
import { Chart } from "./chart.js";
import { byId, setText } from "./dom.js";
import { count, signed } from "./format.js";
import { showAlerts, showCalibration, showLamps } from "./health.js";
import { ImagePanel } from "./image-panel.js";
import { Inspector } from "./inspector.js";
import { Player } from "./player.js";
import * as plots from "./plots.js";
import { Selection } from "./selection.js";
import { showTracks } from "./tracks.js";
import { Viewport } from "./viewport.js";

const READABLE_MS = 330; // numbers that change faster than this cannot be read
const LABELS = ["planet", "speckle", "undetermined"];

class Page {
  viewport = new Viewport();
  selection = new Selection();
  pointer = null;
  #inspector = new Inspector();
  #depth = new Chart("depth", plots.depth);
  #latency = new Chart("latency", plots.latency);
  #state = null;
  #cycle = null;
  #readingsDue = false;

  constructor(colours) {
    this.panels = [...document.querySelectorAll("[data-image]")].map((figure) => new ImagePanel(figure, colours, this));
    this.viewport.addEventListener("change", () => this.#drawImages());
    this.selection.addEventListener("change", () => (this.#drawImages(), this.#inspect()));
    byId("legend").onchange = () => this.#drawImages();
    byId("smooth").onchange = ({ target }) => {
      byId("incoherent").dataset.image = target.checked ? "smoothed" : "incoherent";
      if (this.#cycle) this.#showCycle(this.#cycle);
    };
    byId("unzoom").onclick = () => this.viewport.reset();
    byId("previous").onclick = () => this.selection.step(-1);
    byId("next").onclick = () => this.selection.step(1);
  }

  get tracks() {
    return this.#state?.tracks ?? [];
  }

  shows(label) {
    return byId(`show-${label}`).checked;
  }

  point(place) {
    this.pointer = place;
    setText("pointer", place ? `${signed(place[0], 1)}, ${signed(place[1], 1)} λ/D` : "");
    for (const panel of this.panels) panel.read();
  }

  show(state) {
    this.#state = state;
    if (state.cycle) this.#showCycle(state.cycle);
    if (this.#readingsDue) return;
    this.#readingsDue = true;
    setTimeout(() => this.#showReadings(), READABLE_MS);
  }

  showHealth({ alerts, stale, lamps }) {
    showAlerts(alerts);
    showLamps(lamps);
    document.body.classList.toggle("stale", stale);
  }

  fail(error) {
    const cause = error instanceof TypeError ? "The viewer has stopped: this page is no longer updated." : error.message;
    this.showHealth({ alerts: [cause], stale: true, lamps: [] });
  }

  #showCycle(cycle) {
    this.#cycle = cycle;
    this.viewport.cover(cycle.extent_lod);
    this.selection.follow(cycle.candidates);
    for (const panel of this.panels) panel.show(cycle);
    this.#drawImages();
    setText("cycle", count(cycle.number));
  }

  #drawImages() {
    for (const panel of this.panels) panel.draw();
    byId("unzoom").disabled = !this.viewport.zoomed;
  }

  #showReadings() {
    const state = this.#state;
    this.#readingsDue = false;
    this.showHealth(state);
    if (state.name !== null) setText("name", state.name || "Unnamed instrument");
    document.title = `${state.name || "Viewer"} · cdi-daemon`;
    showTracks(state.tracks, this.selection);
    byId("export").search = `index=${state.serial}`;
    showCalibration(state.calibration);
    setText("depth-caption", plots.depthCaption(state.curves));
    this.#depth.show(state);
    this.#latency.show(state);
    for (const label of this.#cycle ? LABELS : []) {
      setText(`count-${label}`, String(this.#cycle.candidates.filter((found) => found.label === label).length));
    }
    this.#inspect();
  }

  #inspect() {
    if (this.#cycle) this.#inspector.show(this.#cycle, this.selection).catch((error) => this.fail(error));
  }
}

const { colours, length } = await api.json("setup");
new Player(length, new Page(colours)).run();
