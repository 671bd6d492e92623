// The view inspector. Only the view on show, and its neighbours, are ever loaded.
import { api } from "../../../scripts/api.js";
import { make, pointerIn, setValue, watch, widgetOf } from "./dom.mjs";
import { overlapMap } from "./overlap.mjs";

const ROLES = { key: ", key view", anchor: ", anchor", follower: "" };
const NO_MATCH = -32768;
const SETTLED = 80; // milliseconds on one view, after which its neighbours load

/** A picture that keeps its old content until the new has arrived, and skips what is outdated. */
function picture(className) {
  const image = make("img", { className, draggable: false });
  let wanted;
  const next = () => wanted !== image.getAttribute("src") && (image.src = wanted);
  image.onload = image.onerror = next;
  return Object.assign(image, {
    show(url) {
      wanted = url;
      if (image.complete) next();
    },
  });
}

function slider(label, properties) {
  const input = make("input", { type: "range", ariaLabel: label, ...properties });
  return [input, make("label", {}, label, input)];
}

function build(node, element, urlOf, { views, warpSide }) {
  const widget = widgetOf(node, "reroll");
  const [after, before, heat] = ["after", "before", "heat"].map((kind) => picture(`mvedit-${kind}`));
  const frame = make("div", { className: "mvedit-frame" }, after, before, heat);
  const [scrub, scrubRow] = slider("View", { max: views.length - 1, value: 0, oninput: show });
  const [wipe, wipeRow] = slider("Before", { max: 100, value: 0, oninput: show });
  const showsHeat = make("input", { type: "checkbox", onchange: show });
  const inOrder = make("input", { type: "checkbox", onchange: () => go(current) });
  const isRerolled = make("input", { type: "checkbox", onchange: toggle });
  const caption = make("div", { className: "mvedit-status" });
  const side = make("div", { className: "mvedit-neighbours" });
  const map = overlapMap(views, go);
  const byTurn = [...views.keys()].sort((a, b) => views[a].turn - views[b].turn);
  let current = -1;
  let warps, timer;

  // Whatever else was typed into the widget stays.
  const numbers = new Map(views.map((view, index) => [view, index + 1]));
  const entries = () => String(widget.value).split(/\s*[,;\n]\s*/).filter(Boolean);
  const spellings = (view) => [String(numbers.get(view)), view.name];

  function toggle() {
    const own = spellings(views[current]);
    const others = entries().filter((entry) => !own.includes(entry));
    const spelling = own.findLast((entry) => !/[,;]/.test(entry));
    setValue(node, widget, [...others, ...(isRerolled.checked ? [spelling] : [])].join(", "));
  }

  function go(index) {
    scrub.value = inOrder.checked ? byTurn.indexOf(index) : index;
    show();
  }

  function show() {
    const index = inOrder.checked ? byTurn[scrub.valueAsNumber] : scrub.valueAsNumber;
    const view = views[index];
    if (index !== current) {
      [current, warps] = [index, undefined];
      clearTimeout(timer);
      timer = setTimeout(showNeighbours, SETTLED, index);
    }
    after.show(urlOf(`${index}-after.jpg`));
    if (wipe.valueAsNumber) before.show(urlOf(`${index}-before.jpg`));
    if (showsHeat.checked) heat.show(urlOf(`${index}-heat.png`));
    before.style.clipPath = `inset(0 ${100 - wipe.value}% 0 0)`;
    heat.hidden = !showsHeat.checked;
    const marked = new Set(entries());
    const isMarked = (each) => marked.size > 0 && spellings(each).some((entry) => marked.has(entry));
    isRerolled.checked = isMarked(view);
    const agreement = view.psnr === null ? "overlaps no other" : `${view.psnr.toFixed(1)} dB`;
    const turn = view.turn && `edit number ${view.turn}${ROLES[view.role]}`;
    caption.textContent = [`${index + 1} of ${views.length}`, view.name, turn, agreement].filter(Boolean).join(" · ");
    map.draw(index, isMarked);
  }

  async function showNeighbours(index) {
    side.replaceChildren(
      ...views[index].neighbours.map((other) =>
        make(
          "div",
          { title: views[other].name, onclick: () => go(other) },
          make("img", { src: urlOf(`${other}-after.jpg`), draggable: false }),
          make("span", { className: "mvedit-point", hidden: true }),
        ),
      ),
    );
    const data = await (await fetch(urlOf(`${index}-warps.bin`))).arrayBuffer();
    if (index === current) warps = new Int16Array(data);
  }

  function point(event) {
    // The picture is letterboxed in its frame.
    const ratio = after.naturalWidth / after.naturalHeight / (frame.clientWidth / frame.clientHeight);
    const stretch = [Math.max(1, 1 / ratio), Math.max(1, ratio)];
    const [x, y] = pointerIn(frame, event).map((at, axis) => Math.floor(((at - 0.5) * stretch[axis] + 0.5) * warpSide));
    const isInside = event.type !== "pointerleave" && [x, y].every((at) => at >= 0 && at < warpSide);
    side.querySelectorAll(".mvedit-point").forEach((mark, number) => {
      const at = 2 * ((number * warpSide + y) * warpSide + x);
      mark.hidden = !isInside || !warps || warps[at] === NO_MATCH;
      if (mark.hidden) return;
      [mark.style.left, mark.style.top] = [0, 1].map((axis) => `${50 + (50 * warps[at + axis]) / 32767}%`);
    });
  }

  frame.onpointermove = frame.onpointerleave = point;
  const ticks = [[showsHeat, "Error heat map"], [inOrder, "In edit order"], [isRerolled, "Re-roll this view"]];
  element.replaceChildren(
    make("div", { className: "mvedit-stage" }, frame, map.canvas, side),
    caption,
    scrubRow,
    wipeRow,
    make("div", { className: "mvedit-row" }, ...ticks.map((tick) => make("label", {}, ...tick))),
  );
  show();
  return show;
}

export function mount(node, element) {
  let shown, redraw;
  element.append(make("div", { className: "mvedit-status" }, "Run the workflow to inspect its views."));
  watch(widgetOf(node, "reroll"), () => redraw?.());

  async function showResult(output) {
    const [subfolder] = output?.mvedit_inspection ?? [];
    if (!subfolder || subfolder === shown) return;
    shown = subfolder;
    const urlOf = (filename) => api.apiURL(`/view?${new URLSearchParams({ type: "temp", subfolder, filename })}`);
    const response = await fetch(urlOf("index.json"));
    if (response.ok) redraw = build(node, element, urlOf, await response.json());
  }

  return { showResult };
}
