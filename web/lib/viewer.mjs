// ComfyUI's splat viewer draws once after it has moved its camera, before the splat has been sorted
// for the new view. That picture is fog, and it would stay until the mouse came over the node.
import { eachNode } from "./dom.mjs";

const DELAYS = [0.3, 0.6, 1, 1.5, 2, 3, 4, 6, 8, 12]; // seconds after the download; a large splat is slow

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
      for (const delay of DELAYS) setTimeout(() => node.graph && node.onResize?.(node.size), 1000 * delay);
    });
  });
  observer.observe({ type: "resource" });
}
