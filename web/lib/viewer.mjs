// ComfyUI's splat viewer draws once after it has moved its camera, before the splat has been sorted
// for the new view. That picture is fog, and it would stay until the mouse came over the node.
import { eachNode } from "./dom.mjs";

const PAUSES = [0.3, 0.3, 0.5, 0.5, 1, 1, 2, 2, 4, 4, 8, 8, 16]; // seconds; a large splat sorts slowly

/** Each pause starts after a drawn frame, so that a busy page does not use up all its redraws at once. */
async function redrawForAWhile(node) {
  for (const pause of PAUSES) {
    await new Promise((resolve) => setTimeout(resolve, 1000 * pause));
    if (!node.graph) return;
    node.onResize?.(node.size);
    await new Promise(requestAnimationFrame);
  }
}

function isFedByUs(node) {
  const slot = node.findInputSlot("camera_info");
  return slot >= 0 && node.getInputNode(slot)?.comfyClass === "ExportPLY";
}

export function redrawViewersAfterLoading() {
  const observer = new PerformanceObserver((list) => {
    const urls = list.getEntries().map((entry) => entry.name).filter((url) => url.includes("/view?"));
    if (!urls.length) return;
    eachNode((node) => {
      const file = node.properties?.["Last Time Model File"];
      if (!file || !urls.some((url) => url.includes(encodeURIComponent(file))) || !isFedByUs(node)) return;
      redrawForAWhile(node);
    });
  });
  observer.observe({ type: "resource" });
}
