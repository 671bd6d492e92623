// The loader's panel: it takes a drop, and shows the capture's photos, cameras and remarks.
import { api } from "../../../scripts/api.js";
import { dot, fitted, line, make, setValue, watch, widgetOf } from "./dom.mjs";
import { chosenFiles, droppedFiles, upload } from "./upload.mjs";

const INVITATION = "Drop a folder of photos, a zip or a video here.";
const SIDE = 240;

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

export function mount(node, element) {
  const widget = widgetOf(node, "capture");
  const status = make("div", { className: "mvedit-status" }, INVITATION);
  const bar = make("progress", { hidden: true, max: 1 });
  const body = make("div", { className: "mvedit-capture" });
  const remarks = make("div", { className: "mvedit-remarks" });
  let latest = 0;

  function show(text, isError = false) {
    status.textContent = text;
    status.classList.toggle("mvedit-error", isError);
    body.replaceChildren();
    remarks.replaceChildren();
  }

  async function refresh() {
    const turn = ++latest;
    if (!widget.value) return show(INVITATION);
    show("Reading…");
    const found = await api
      .fetchApi(`/mvedit/capture?${new URLSearchParams({ name: widget.value })}`)
      .then((response) => response.json())
      .catch(() => ({ error: "The server could not read this capture. Its log says why." }));
    if (turn !== latest) return;
    if (found.error) return show(`${found.error} ${INVITATION}`, true);
    const hasCameras = found.cameras.length > 0;
    show(`${found.count} photos, ${hasCameras ? "with cameras" : "with no cameras yet"}.`);
    const photos = found.thumbnails.map(({ name, url }) => make("img", { src: url, title: name, draggable: false }));
    body.append(make("div", {}, ...photos), ...(hasCameras ? [floorPlan(found.cameras)] : []));
    remarks.append(...found.remarks.map((remark) => make("div", {}, remark)));
  }

  async function take(files) {
    latest++;
    show("Uploading…");
    Object.assign(bar, { hidden: false, value: 0 });
    try {
      const name = await upload(await files, (share) => (bar.value = share));
      if (!widget.options.values.includes(name)) widget.options.values.push(name);
      setValue(node, widget, name);
    } catch (error) {
      show(error.message, true);
    } finally {
      bar.hidden = true;
    }
  }

  function chooser(label, properties) {
    const input = make("input", { type: "file", hidden: true, ...properties });
    input.onchange = () => {
      if (input.files.length) take(chosenFiles(input.files));
      input.value = "";
    };
    return make("button", { onclick: (event) => event.target !== input && input.click() }, label, input);
  }

  // ComfyUI calls these two for a drop on the node, and the panel takes its own.
  node.onDragOver = (event) => Boolean(event.dataTransfer?.types.includes("Files"));
  node.onDragDrop = (event) => {
    if (!node.onDragOver(event)) return false;
    take(droppedFiles(event.dataTransfer));
    return true;
  };
  element.ondragover = (event) => node.onDragOver(event) && event.preventDefault();
  element.ondrop = (event) => {
    if (!node.onDragDrop(event)) return;
    event.preventDefault();
    event.stopPropagation();
  };

  const buttons = [chooser("Upload a folder", { webkitdirectory: true }), chooser("A zip, video or photos", { multiple: true })];
  element.append(make("div", { className: "mvedit-row" }, ...buttons), status, bar, body, remarks);
  watch(widget, refresh);
  refresh();
  return { onExecuted: refresh };
}
