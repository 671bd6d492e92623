// Small helpers for the panels. Text only ever goes in as text.
import { app } from "../../../scripts/app.js";

const MARGIN = 6;

export function make(tag, properties = {}, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

export function widgetOf(node, name) {
  return node.widgets.find((widget) => widget.name === name);
}

/** Call `listener` whenever the user changes a widget. */
export function watch(widget, listener) {
  const before = widget.callback;
  widget.callback = function (...values) {
    const result = before?.apply(this, values);
    listener();
    return result;
  };
}

export function setValue(node, widget, value) {
  widget.value = value;
  widget.callback?.(value);
  node.graph?.change();
  // ComfyUI notes changes only on a click or a key. Unnoted, this one would be lost on a reload.
  app.extensionManager.workflow.activeWorkflow?.changeTracker.captureCanvasState();
}

export function eachNode(visit) {
  for (const graph of [app.rootGraph, ...app.rootGraph.subgraphs.values()]) graph.nodes.forEach(visit);
}

/** An element on the node, which is saved neither in the workflow nor in the prompt. */
export function addElement(node, name, className, height, isFixed = false) {
  const element = make("div", { className });
  element.dataset.mvedit = name;
  element.style.setProperty("--mvedit-height", `${height - 2 * MARGIN}px`);
  const widget = node.addDOMWidget(name, "mvedit_panel", element, {
    serialize: false,
    hideOnZoom: false,
    margin: MARGIN,
    getMinHeight: () => height,
  });
  widget.serialize = false;
  // Both renderers share a node's spare height among the widgets that have computeLayoutSize.
  if (isFixed) Object.assign(widget, { computeLayoutSize: undefined, computeSize: () => [0, height] });
  return element;
}

/** When a node is replaced by one with the same id, as in an undo, Nodes 2.0 keeps the old elements. */
export function reattach() {
  for (const shown of document.querySelectorAll("[data-node-id] [data-mvedit]")) {
    const node = app.canvas.graph.getNodeById(shown.closest("[data-node-id]").dataset.nodeId);
    const current = node?.widgets?.find((widget) => widget.name === shown.dataset.mvedit)?.element;
    if (current && current !== shown) shown.replaceWith(current);
  }
}

/** Where the pointer is in an element, from 0 to 1, at any zoom of the graph. */
export function pointerIn(element, event) {
  const box = element.getBoundingClientRect();
  return [(event.clientX - box.left) / box.width, (event.clientY - box.top) / box.height];
}

/** Points [x, y, ...], moved and scaled alike to fill a square canvas. */
export function fitted(points, side, margin) {
  const ranges = [0, 1].map((axis) => {
    const values = points.map((point) => point[axis]);
    return [Math.min(...values), Math.max(...values)];
  });
  const scale = (side - 2 * margin) / Math.max(1e-9, ...ranges.map(([low, high]) => high - low));
  return points.map((point) =>
    ranges.map(([low, high], axis) => side / 2 + scale * (point[axis] - (low + high) / 2)),
  );
}

export function line(context, from, to, colour, width) {
  Object.assign(context, { strokeStyle: colour, lineWidth: width });
  context.beginPath();
  context.moveTo(...from);
  context.lineTo(...to);
  context.stroke();
}

export function dot(context, place, radius, colour) {
  context.fillStyle = colour;
  context.beginPath();
  context.arc(...place, radius, 0, 2 * Math.PI);
  context.fill();
}
