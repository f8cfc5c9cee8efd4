// Reads the data that html/packs.py wrote, one pack at a time and only when a view needs it.

const unpacked = new Map();
const dataAt = (address) => unpacked.get(address);

function inflate(base64) {
  const binary = atob(base64);
  const bytes = new Uint8Array(binary.length).map((_, at) => binary.charCodeAt(at));
  return new Response(new Response(bytes).body.pipeThrough(new DecompressionStream("deflate"))).text();
}

async function unpack(address) {
  const covers = (held) => `${address}/`.startsWith(`${held}/`);
  const packs = [...document.querySelectorAll("script[data-holds]")];
  const pack = packs.find(({ dataset }) => dataset.holds.split(" ").some(covers));
  if (!pack || unpacked.has(pack.dataset.holds.split(" ")[0])) return;
  const text = pack.type === "application/json" ? pack.textContent : await inflate(pack.textContent);
  for (const [key, data] of Object.entries(JSON.parse(text))) unpacked.set(key, data);
}
