// A graph's steps and buffers, as both the kernel view and the memory view show them.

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
const bufferLink = (graph, buffer) =>
  el("a", { class: "path", href: `#${graph.address}/${bufferKey(buffer)}` }, buffer.name);
const stepAddress = (graph, index) => `${graph.address}?step=${index + 1}`;

function stepFigures(step) {
  const estimates = [step.moves && `Moves ${step.moves}`, step.floor && `least time ${step.floor}`];
  return [
    step.from && el("p", {}, "From ", el("span", { class: "path" }, step.from)),
    step.measured && el("p", {}, `Took ${step.measured} `, evidence("measured")),
    step.moves === "unknown" && el("p", {}, "The bytes that it moves are unknown."),
    step.moves && step.moves !== "unknown" &&
      el("p", {}, `${estimates.filter(Boolean).join("; ")} `, evidence("estimated")),
    step.conditional && el("p", {}, "It runs only on some values."),
    step.scalars && el("p", {}, el("code", {}, step.scalars)),
  ];
}

function stepTensors(graph, step) {
  const items = (step.tensors ?? []).map(([parameter, id, access, layout]) => {
    const buffer = graph.buffers[id];
    const name = el("span", {}, parameter && el("code", {}, `${parameter} = `), bufferLink(graph, buffer));
    return el("li", {}, muted(ACCESS[access]), el("span", {}, name, muted(layout ?? buffer.layout)));
  });
  return el("ul", { class: "tensors" }, items);
}
