// The selected candidate: its measurements, probe modulation, history, and the reasons for its label.

import * as api from "./api.js";
import { Chart } from "./chart.js";
import { byId, element, setText } from "./dom.js";
import { counted, fixed, short, signed, withError } from "./format.js";
import * as plots from "./plots.js";

const OVERRULED =
  "The score is set aside: blind probes, missing pixels, a known ghost, extended light, " +
  "a faulty cycle, or data unlike the model's training.";

function reasonRow({ feature, meaning, value, log_odds }, largest) {
  const bar = element("i", log_odds > 0 ? "for" : "against");
  bar.style.width = `${(50 * Math.abs(log_odds)) / largest}%`;
  const name = element("span", "meaning", meaning);
  const row = element("li", "", name, element("span", "balance", bar), element("span", "number", signed(log_odds, 1)));
  row.title = feature ? `${meaning}\n${feature} = ${short(value)}` : meaning;
  return row;
}

export class Inspector {
  #modulation = new Chart("modulation", plots.modulation);
  #history = new Chart("history", plots.history);
  #wanted = null;
  #asking = false;

  /** Everything is drawn at once, when the server has answered, so that all of it describes one candidate. */
  async show(cycle, { place, candidate }) {
    this.#wanted = place && { cycle, place, candidate };
    if (this.#asking) return;
    this.#asking = true;
    try {
      while (this.#wanted) {
        const wanted = this.#wanted;
        this.#wanted = null;
        this.#draw(wanted, await this.#ask(wanted));
      }
    } finally {
      this.#asking = false;
    }
  }

  #ask({ cycle, place, candidate }) {
    const features = candidate?.features ?? "";
    const { x_lod, y_lod } = place;
    return api.json("inspection", { index: cycle.serial, cycle: cycle.number, x_lod, y_lod, features });
  }

  #draw({ place, candidate }, { history, reasons, note }) {
    const { x_lod, y_lod } = candidate ?? place;
    byId("inspector").dataset.label = candidate?.label ?? "none";
    setText("verdict", candidate?.label ?? "no candidate");
    setText("p-planet", candidate ? `P(planet) ${fixed(candidate.p_planet, 3)}` : "in this cycle");
    setText("position", `${signed(x_lod, 2)}, ${signed(y_lod, 2)} λ/D`);
    setText("pixel", `${fixed(candidate?.x_px, 2)}, ${fixed(candidate?.y_px, 2)}`);
    setText("contrast", withError(candidate?.contrast, candidate?.contrast_err));
    setText("snr", fixed(candidate?.snr, 1));
    this.#modulation.show(candidate);
    this.#history.show(history);
    setText("sightings", `a planet in ${history.as_planet} of ${counted(history.of, "cycle")}`);
    const largest = Math.max(1, ...reasons.map(({ log_odds }) => Math.abs(log_odds)));
    byId("reasons").replaceChildren(...reasons.map((reason) => reasonRow(reason, largest)));
    setText("reason-note", candidate?.label === "undetermined" ? `${OVERRULED} ${note}` : note);
  }
}
