// The text under a node: its stage while it runs, then its result, or advice if it has failed.
import { api } from "../../../scripts/api.js";
import { app } from "../../../scripts/app.js";
import { addElement, make } from "./dom.mjs";

const LINE = 15; // pixels
// Lines of room. Nodes that are not listed have two, and those with none finish at once.
const ROOM = {
  MVEditDoctor: 22,
  MVEditEvaluate: 8,
  MVEditSplatToViews: 4,
  GuidedIP2PSampler: 3,
  MVEditSampler: 3,
  TurboSeedOptimize: 3,
  MVEditBlendSplats: 0,
  MVEditLoadSplat: 0, // its panel shows the same
  MVEditPaperSettings: 0,
  MVEditPickViews: 0,
  MVEditPracticeEditor: 0,
  MVEditViewsToImages: 0,
};
const statuses = new WeakMap();
const running = new Set();

export function addStatus(node) {
  const lines = ROOM[node.comfyClass] ?? 2;
  if (!lines) return null;
  const height = lines * LINE + 14;
  const element = addElement(node, "status", "mvedit-text", height, lines <= 4);
  const parts = ["mvedit-error", "mvedit-stage-name", "", "", ""].map((className) => make("div", { className }));
  const [advice, stage, forecast, result, notices] = parts;
  element.append(...parts);
  const hasCopyButton = node.comfyClass === "MVEditDoctor";
  const copy = make("button", { hidden: true }, "Copy the report");
  copy.addEventListener("click", () => {
    // The clipboard API is missing on a server that is reached over plain HTTP.
    getSelection().selectAllChildren(result);
    document.execCommand("copy");
  });
  if (hasCopyButton) element.prepend(copy);
  node.setSize([Math.max(node.size[0], hasCopyButton ? 560 : 0), node.computeSize()[1]]);

  const status = {
    start: () => parts.forEach((part) => part.replaceChildren()),
    stop: () => [stage, forecast].forEach((part) => part.replaceChildren()),
    stage: (text) => (stage.textContent = text),
    notice: (text) => notices.append(make("div", {}, text)),
    forecast: (text) => (forecast.textContent = text),
    advice: (text) => (advice.textContent = text),
    showResult(output) {
      result.textContent = (output?.mvedit_summary ?? output?.text ?? []).join("\n");
      copy.hidden = !result.textContent;
    },
  };
  statuses.set(node, status);
  return status;
}

/** The server names a node in a subgraph by its path, such as "12:3". */
function nodeAt(path) {
  const enter = (parent, id) => parent?.subgraph?.getNodeById(id);
  return String(path).split(":").reduce(enter, { subgraph: app.rootGraph });
}

/** ComfyUI puts an error's text under a traceback, in a closed panel. All of it goes in one box. */
function adviser() {
  let texts = [];
  let timer, shown;
  const clear = () => shown && app.extensionManager.toast.remove(shown);
  function show() {
    clear();
    shown = { severity: "error", summary: "MVEdit", detail: texts.join("\n\n"), styleClass: "mvedit-advice" };
    app.extensionManager.toast.add(shown);
    texts = [];
  }
  function advise(text) {
    texts.push(text);
    clearTimeout(timer);
    timer = setTimeout(show, 300);
  }
  return { advise, clear };
}

export function listenForStatus() {
  const { advise, clear } = adviser();
  const advised = new Set();
  const on = (event, listener) => api.addEventListener(event, ({ detail }) => listener(detail));

  for (const kind of ["stage", "forecast", "notice"]) {
    on(`mvedit.${kind}`, ({ node, text }) => statuses.get(nodeAt(node))?.[kind](text));
  }
  on("mvedit.advice", ({ node: path, text }) => {
    const node = nodeAt(path);
    advise(node ? `${node.title}: ${text}` : text);
    const status = statuses.get(node);
    status?.advice(text);
    if (status) advised.add(status);
  });
  on("promptQueueing", () => {
    clear();
    advised.forEach((status) => status.advice(""));
    advised.clear();
  });

  function stop() {
    running.forEach((status) => status.stop());
    running.clear();
  }
  on("executing", (path) => {
    stop();
    const status = path === null ? null : statuses.get(nodeAt(path));
    status?.start();
    if (status) running.add(status);
  });
  ["execution_error", "execution_interrupted", "execution_success"].forEach((event) => on(event, stop));
}
