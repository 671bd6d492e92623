// Gives two nodes their panels. Everything else is in modules that load when they are needed.
import { app } from "../../scripts/app.js";

const PANELS = { LoadMultiView: "./lib/capture.mjs", MVEditInspect: "./lib/inspector.mjs" };

app.registerExtension({
  name: "mvedit.panels",

  init() {
    const href = new URL("./lib/panels.css", import.meta.url);
    document.head.append(Object.assign(document.createElement("link"), { rel: "stylesheet", href }));
  },

  nodeCreated(node) {
    if (!Object.hasOwn(PANELS, node.comfyClass)) return;
    const element = Object.assign(document.createElement("div"), { className: "mvedit" });
    const isInspector = node.comfyClass === "MVEditInspect";
    const widget = node.addDOMWidget("panel", "mvedit_panel", element, {
      serialize: false,
      hideOnZoom: false,
      getMinHeight: () => (isInspector ? 480 : 230),
    });
    widget.serialize = false;
    node.setSize([Math.max(node.size[0], isInspector ? 560 : 340), node.computeSize()[1]]);

    const panel = import(PANELS[node.comfyClass]).then((module) => module.mount(node, element));
    const before = node.onExecuted;
    node.onExecuted = function (output) {
      panel.then((mounted) => mounted.onExecuted(output));
      return before?.call(this, output);
    };
  },
});
