// The place being inspected. Candidates are found anew in each cycle, so it follows the one nearest to it.

const SAME_SOURCE_LOD = 0.8;

export class Selection extends EventTarget {
  place = null;
  candidate = null;
  #candidates = [];
  #chosen = false;

  /** Until the user chooses, the strongest planet is inspected. */
  follow(candidates) {
    this.#candidates = candidates;
    this.candidate = this.place && this.#nearest(this.place.x_lod, this.place.y_lod, SAME_SOURCE_LOD);
    if (!this.#chosen && this.candidate?.label !== "planet") {
      this.candidate = candidates.find(({ label }) => label === "planet") ?? this.candidate;
      this.place = this.candidate ?? this.place;
    }
  }

  pick(x_lod, y_lod, reach_lod = SAME_SOURCE_LOD) {
    const candidate = this.#nearest(x_lod, y_lod, reach_lod);
    this.#choose(candidate, candidate ?? { x_lod, y_lod });
  }

  step(by) {
    const from = Math.max(this.#candidates.indexOf(this.candidate), -Math.max(by, 0));
    const candidate = this.#candidates.at((from + by) % this.#candidates.length);
    if (candidate) this.#choose(candidate, candidate);
  }

  #choose(candidate, place) {
    Object.assign(this, { candidate, place });
    this.#chosen = true;
    this.dispatchEvent(new Event("change"));
  }

  #nearest(x_lod, y_lod, reach_lod) {
    const distance = (candidate) => Math.hypot(candidate.x_lod - x_lod, candidate.y_lod - y_lod);
    const near = this.#candidates.filter((candidate) => distance(candidate) <= reach_lod);
    return near.sort((a, b) => distance(a) - distance(b))[0] ?? null;
  }
}
