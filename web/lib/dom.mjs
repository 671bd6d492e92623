// Small helpers for the panels. Text only ever goes in as text.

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
