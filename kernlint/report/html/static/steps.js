// A graph's steps and buffers, as both the kernel view and the memory view show them.

const ACCESS = { r: "reads", w: "writes", rw: "updates", "": "takes" };

// The same as text.format_bytes.
function formatBytes(count) {
  if (count == null) return "unknown";
  const power = Math.min(Math.floor(Math.log2(Math.max(count, 1)) / 10), 4);
  const value = count / 1024 ** power;
  const digits = value >= 99.95 ? value.toFixed(0) : Number(value.toPrecision(3));
  return `${digits} ${["B", "KiB", "MiB", "GiB", "TiB"][power]}`;
}

const bufferKey = (buffer) => buffer.key ?? buffer.name;
const bufferLink = (graph, buffer) => longName(buffer.name, `${graph.address}/${bufferKey(buffer)}`);
const stepAddress = (graph, index) => `${graph.address}?step=${index + 1}`;

function stepFigures(step) {
  const estimates = [step.moves && `moves ${step.moves}`, step.floor && `takes at least ${step.floor}`];
  return [
    step.from && el("p", {}, "From ", el("span", { class: "path" }, step.from)),
    step.measured && el("p", {}, `Took ${step.measured} `, evidence("measured")),
    step.moves === "unknown" && el("p", {}, "The bytes that it moves are unknown."),
    step.moves && step.moves !== "unknown" &&
      el("p", {}, `It ${estimates.filter(Boolean).join(" and ")} `, evidence("estimated")),
    step.conditional && el("p", {}, "It runs only on some values."),
    step.scalars && el("p", {}, el("code", {}, step.scalars)),
  ];
}

function stepTensors(graph, step) {
  const items = (step.tensors ?? []).map(([parameter, id, access, layout]) => {
    const buffer = graph.buffers[id];
    const description = [layout ?? buffer.layout, parameter && `as ${parameter}`].filter(Boolean).join(" ");
    return el("li", {}, el("span", {}, ACCESS[access]), el("span", {}, bufferLink(graph, buffer), muted(description)));
  });
  return el("ul", { class: "tensors" }, items);
}
