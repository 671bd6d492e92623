// Gives our nodes their panels and status lines. The panels' modules load when they are needed.
import { app } from "../../scripts/app.js";
import { addElement, eachNode, reattach } from "./lib/dom.mjs";
import { addStatus, listenForStatus } from "./lib/status.mjs";
import { redrawViewersAfterLoading } from "./lib/viewer.mjs";

const PANELS = {
  LoadMultiView: { module: "./lib/loader.mjs", width: 340, height: 230 },
  MVEditLoadSplat: { module: "./lib/loader.mjs", width: 300, height: 110 },
  MVEditInspect: { module: "./lib/inspector.mjs", width: 560, height: 480 },
};
const shows = new WeakMap(); // for each of our nodes, the function that shows a result on it

/** After an undo or a change of tab the nodes are new, and ComfyUI does not run onExecuted. */
function showStoredResults() {
  eachNode((node) => {
    const key = node.graph === app.rootGraph ? node.id : `${node.graph.id}:${node.id}`;
    if (app.nodeOutputs[key]) shows.get(node)?.(app.nodeOutputs[key]);
  });
}

function addPanel(node, { module, width, height }) {
  const element = addElement(node, "panel", "mvedit", height);
  node.setSize([Math.max(node.size[0], width), node.computeSize()[1]]);
  return import(module).then(({ mount }) => mount(node, element));
}

app.registerExtension({
  name: "mvedit.panels",

  init() {
    const href = new URL("./lib/panels.css", import.meta.url);
    document.head.append(Object.assign(document.createElement("link"), { rel: "stylesheet", href }));
    listenForStatus();
    redrawViewersAfterLoading();
  },

  nodeCreated(node) {
    if (!node.constructor.nodeData?.category?.startsWith("3d/MVEdit")) return;
    const panel = Object.hasOwn(PANELS, node.comfyClass) ? addPanel(node, PANELS[node.comfyClass]) : null;
    const status = addStatus(node);
    shows.set(node, (output) => {
      status?.showResult(output);
      panel?.then((mounted) => mounted.showResult(output));
    });
    setTimeout(reattach); // by when the node is in its graph
    const before = node.onExecuted;
    node.onExecuted = function (output) {
      shows.get(node)(output);
      return before?.call(this, output);
    };
  },

  afterConfigureGraph() {
    showStoredResults();
    reattach();
  },

  onNodeOutputsUpdated: showStoredResults,
});
