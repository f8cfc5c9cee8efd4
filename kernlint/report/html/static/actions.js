// A graph's actions and buffers, as both the kernel view and the memory view show them.

const ACCESS = { r: "reads", w: "writes", rw: "r + w", "": "takes" };

// The same as text.format_bytes.
function formatBytes(count) {
  if (count == null) return "unknown";
  const power = Math.min(Math.floor(Math.log2(Math.max(count, 1)) / 10), 4);
  const value = count / 1024 ** power;
  const digits = value >= 99.95 ? value.toFixed(0) : Number(value.toPrecision(3));
  return `${digits} ${["B", "KiB", "MiB", "GiB", "TiB"][power]}`;
}

const bufferKey = (buffer) => buffer.key ?? buffer.name;
const bufferLink = (graph, buffer, query = "") =>
  el("a", { class: "path", href: `#${graph.address}/${bufferKey(buffer)}${query}` }, buffer.name);
const actionAddress = (graph, index) => `${graph.address}?step=${index + 1}`;

function actionFigures(action) {
  const estimates = [
    `Moves ${action.moves}`,
    action.roofline && `roofline ${action.roofline}`,
    action.predicted && `predicted ${action.predicted}`,
  ];
  return [
    action.from && el("p", {}, "From ", el("span", { class: "path" }, action.from)),
    action.measured && el("p", {}, `Took ${action.measured} `, evidence("measured")),
    action.moves === "unknown" && el("p", {}, "The bytes that it moves are unknown."),
    action.moves && action.moves !== "unknown" &&
      el("p", {}, `${estimates.filter(Boolean).join("; ")} `, evidence("estimated")),
    action.conditional && el("p", {}, "It runs only on some values."),
    action.scalars && el("p", {}, el("code", {}, action.scalars)),
  ];
}

function actionTensors(graph, index) {
  const items = (graph.actions[index].tensors ?? []).map(([parameter, id, access, layout]) => {
    const buffer = graph.buffers[id];
    const name = el("span", {}, parameter && el("code", {}, `${parameter} = `), bufferLink(graph, buffer, `?step=${index + 1}`));
    return el("li", {}, muted(ACCESS[access]), el("span", {}, name, muted(layout ?? buffer.layout), buffer.label && muted(buffer.label)));
  });
  return el("ul", { class: "tensors" }, items);
}
