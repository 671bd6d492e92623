// The panel of the two loaders. It takes a click or a drop, and always shows what a run would load.
import { api } from "../../../scripts/api.js";
import { dot, fitted, line, make, setValue, watch, widgetOf } from "./dom.mjs";
import { chosenFiles, droppedFiles } from "./files.mjs";
import { trackUploads } from "./uploads.mjs";

const SIDE = 240;
const SAVED = 700; // milliseconds after a change, by which ComfyUI has stored it for a reload

function floorPlan(cameras) {
  const canvas = make("canvas", { width: SIDE, height: SIDE, title: "The cameras, from above" });
  const context = canvas.getContext("2d");
  fitted(cameras, SIDE, 22).forEach(([x, y], index) => {
    const [, , right, down] = cameras[index];
    line(context, [x, y], [x + 18 * right, y + 18 * down], "#7fb2ff99", 2);
    dot(context, [x, y], 4, "#7fb2ff");
  });
  return canvas;
}

function describeCapture({ count, cameras, thumbnails, remarks }) {
  const photos = thumbnails.map(({ name, url }) => make("img", { src: url, title: name, draggable: false }));
  const plan = cameras.length ? [floorPlan(cameras)] : [];
  return {
    summary: `${count} photos, ${cameras.length ? "with cameras" : "with no cameras yet"}.`,
    parts: [
      make("div", { className: "mvedit-capture" }, make("div", {}, ...photos), ...plan),
      make("div", { className: "mvedit-remarks" }, ...remarks.map((remark) => make("div", {}, remark))),
    ],
  };
}

const LOADERS = {
  LoadMultiView: {
    kind: "capture",
    input: "capture",
    invitation: "Drop a folder of photos, a zip or a video here.",
    buttons: { "Upload a folder": { webkitdirectory: true }, "A zip, video or photos": { multiple: true } },
    describe: describeCapture,
  },
  MVEditLoadSplat: {
    kind: "splat",
    input: "file",
    invitation: "Drop a .ply, .splat or .spz file here.",
    buttons: { "Upload a splat": { accept: ".ply,.splat,.spz" } },
    describe: ({ summary }) => ({ summary, parts: [] }),
  },
};

function chooser(label, properties, take) {
  const input = make("input", { type: "file", hidden: true, ...properties });
  input.addEventListener("change", () => {
    if (input.files.length) take(chosenFiles(input.files));
    input.value = "";
  });
  const button = make("button", {}, label);
  button.addEventListener("click", () => input.click());
  return [button, input];
}

/** ComfyUI calls the node's two hooks for a drop beside the panel. The panel takes its own. */
function acceptDrops(node, element, take) {
  node.onDragOver = (event) => Boolean(event.dataTransfer?.types.includes("Files"));
  node.onDragDrop = (event) => {
    if (!node.onDragOver(event)) return false;
    take(droppedFiles(event.dataTransfer));
    return true;
  };
  element.addEventListener("dragover", (event) => node.onDragOver(event) && event.preventDefault());
  // ComfyUI ignores a drop whose default is prevented, and still clears its highlight.
  element.addEventListener("drop", (event) => node.onDragDrop(event) && event.preventDefault());
}

export function mount(node, element) {
  const { kind, input, invitation, buttons, describe } = LOADERS[node.comfyClass];
  const widget = widgetOf(node, input);
  const status = make("div", { className: "mvedit-status" }, invitation);
  const failure = make("div", { className: "mvedit-status mvedit-error", hidden: true });
  const bar = make("progress", { hidden: true, max: 1 });
  const body = make("div", { className: "mvedit-body" });
  let latest = 0;

  function show(text, parts = [], isError = false) {
    status.textContent = text;
    status.classList.toggle("mvedit-error", isError);
    body.replaceChildren(...parts);
  }

  async function refresh(delay = 0, quietly = false) {
    if (uploads.isWaiting()) return;
    const turn = ++latest;
    if (!widget.value) return show(invitation);
    if (!quietly) show("Reading…");
    const [found] = await Promise.all([
      api
        .fetchApi(`/mvedit/${kind}?${new URLSearchParams({ name: widget.value })}`)
        .then((response) => response.json())
        .catch(() => ({ error: `The server could not read this ${kind}. Its log says why.` })),
      new Promise((resolve) => setTimeout(resolve, delay)),
    ]);
    if (turn !== latest) return;
    if (found.error) return show(`${invitation} ${found.error}`, [], true);
    const { summary, parts } = describe(found);
    show(summary, parts);
  }

  const uploads = trackUploads(node, {
    onProgress(share) {
      latest++;
      failure.hidden = true;
      Object.assign(bar, { hidden: false, value: share });
      show(share < 1 ? "Uploading…" : "Checking the upload…");
    },
    onDone(name) {
      if (!widget.options.values.includes(name)) widget.options.values.push(name);
      setValue(node, widget, name);
    },
    onFailure(message) {
      Object.assign(failure, { hidden: false, textContent: `Nothing was changed. ${message}` });
      bar.hidden = true;
      refresh();
    },
  });

  // A file that is picked from the list is the user's latest choice, as a new upload is.
  watch(widget, () => {
    uploads.cancel();
    failure.hidden = bar.hidden = true;
    refresh(SAVED);
  });
  // Run waits for an upload, and stops if that fails.
  widget.serializeValue = async () => (await uploads.finished()) ?? widget.value;

  const take = (files) => uploads.start(kind, files);
  acceptDrops(node, element, take);
  const choosers = Object.entries(buttons).flatMap(([label, properties]) => chooser(label, properties, take));
  element.append(make("div", { className: "mvedit-row" }, ...choosers), failure, status, bar, body);
  refresh();
  // A run may have recovered cameras, or found that the files have changed.
  return { showResult: () => refresh(0, true) };
}
