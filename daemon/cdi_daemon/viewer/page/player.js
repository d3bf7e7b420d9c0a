// Decides which update to ask for next: the newest of a live daemon, or the slider's place in a recording.

import * as api from "./api.js";
import { byId, setText } from "./dom.js";
import { count } from "./format.js";

const RETRY_MS = 1000;
const PLAYBACK_MS = 66;

const sleep = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));
const painted = () => new Promise(requestAnimationFrame); // never, in a hidden tab, which therefore stops asking

export class Player {
  #slider = byId("slider");
  #wake = () => {};

  /** `length` is a recording's count of cycles, or null. `page` has `show(state)` and `fail(error)`. */
  constructor(length, page) {
    Object.assign(this, { length, page });
    this.#play(length === null);
    byId("timeline").hidden = length === null;
    if (length !== null) Object.assign(this.#slider, { max: length - 1, value: length - 1 });
    this.#slider.oninput = () => this.#play(false);
    byId("play").onclick = () => {
      if (!this.playing && this.#slider.value === this.#slider.max) this.#slider.value = 0;
      this.#play(!this.playing);
    };
  }

  async run() {
    for (;;) {
      try {
        await (this.length === null ? this.#follow() : this.#replay());
      } catch (error) {
        this.page.fail(error);
        await sleep(RETRY_MS);
      }
    }
  }

  async #follow() {
    for (let after = -1; ; await painted()) {
      const state = await api.update(this.playing ? { after } : {}); // a paused page still hears of trouble
      after = state.serial;
      if (this.playing) this.page.show(state);
      else this.page.showHealth(state), await sleep(RETRY_MS / 2);
    }
  }

  async #replay() {
    for (let shown = -1; ; ) {
      const index = this.#slider.valueAsNumber;
      if (index !== shown) {
        const [state] = await Promise.all([api.update({ index }), this.playing && sleep(PLAYBACK_MS)]);
        this.page.show(state);
        setText("elapsed", `${count(index + 1)} of ${count(this.length)}`);
        shown = index;
      } else if (!this.playing) await new Promise((resolve) => (this.#wake = resolve));
      else if (index + 1 < this.length) this.#slider.value = index + 1;
      else this.#play(false);
    }
  }

  #play(playing) {
    this.playing = playing;
    setText("play", playing ? "Pause" : this.length === null ? "Resume" : "Play");
    setText("source", this.length !== null ? "recording" : playing ? "live" : "paused");
    this.#wake();
  }
}
