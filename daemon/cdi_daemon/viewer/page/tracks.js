// The table of tracks. Rows are kept while their track lives, so that a click never lands on a row being replaced.

import { byId, element } from "./dom.js";
import { count, fixed, signed, withError } from "./format.js";

const cells = (track) => [
  String(track.id),
  track.label,
  signed(track.x_lod, 2),
  signed(track.y_lod, 2),
  fixed(track.separation_lod, 2),
  withError(track.contrast, track.contrast_err),
  fixed(track.snr, 1),
  fixed(track.ln_bayes, 0),
  count(track.cycles),
];

export function showTracks(tracks, selection) {
  const body = byId("tracks").tBodies[0];
  while (body.rows.length > tracks.length) body.deleteRow(-1);
  tracks.forEach((track, index) => {
    const texts = cells(track);
    const row = body.rows[index] ?? body.appendChild(element("tr", "", ...texts.map(() => element("td"))));
    texts.forEach((text, column) => (row.cells[column].textContent = text));
    row.dataset.label = track.label;
    row.onclick = () => selection.pick(...track.on_camera_lod);
  });
  byId("no-tracks").hidden = tracks.length > 0;
}
