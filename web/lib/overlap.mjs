// The inspector's map: the overlap graph, with each view coloured by its turn in the edit order.
import { dot, fitted, line, make, pointerIn } from "./dom.mjs";

const SIDE = 360;

export function overlapMap(views, onPick) {
  const title = "Views that overlap are joined. Large dots are key views and anchors. Yellow is edited first, blue last.";
  const canvas = make("canvas", { width: SIDE, height: SIDE, className: "mvedit-map", title });
  const places = fitted(views.map((view) => view.place), SIDE, 16);

  const backdrop = new OffscreenCanvas(SIDE, SIDE);
  const behind = backdrop.getContext("2d");
  views.forEach((view, a) => view.overlaps.forEach((b) => line(behind, places[a], places[b], "#8884", 1)));
  views.forEach((view, index) => {
    const radius = (["key", "anchor"].includes(view.role) ? 8 : 5) * (views.length > 120 ? 0.6 : 1);
    dot(behind, places[index], radius, `hsl(${50 + (180 * view.turn) / views.length} 80% 60%)`);
  });

  canvas.onclick = (event) => {
    const [x, y] = pointerIn(canvas, event).map((share) => share * SIDE);
    const distances = places.map((place) => Math.hypot(place[0] - x, place[1] - y));
    onPick(distances.indexOf(Math.min(...distances)));
  };

  function draw(current, isMarked) {
    const context = canvas.getContext("2d");
    context.clearRect(0, 0, SIDE, SIDE);
    context.drawImage(backdrop, 0, 0);
    for (const guide of views[current].guides) line(context, places[guide], places[current], "#fff", 2);
    dot(context, places[current], 10, "#fff");
    views.forEach((view, index) => isMarked(view) && dot(context, places[index], 6, "#ff5252"));
  }

  return { canvas, draw };
}
