// The address after `#` holds all that a link must bring back: the view, its subject and its settings.

// By an address's first part: draws it, and returns {view, target, title, inPlace}, or nothing if it is not there.
const routes = new Map();
const scrollPositions = new Map();
let shownHash = null;

function currentAddress() {
  const [path, ...query] = location.hash.slice(1).split("?");
  return { path, query: new URLSearchParams(query.join("?")) };
}

// Puts settings into the address without adding to the history.
function remember(settings) {
  const { path, query } = currentAddress();
  for (const [key, value] of Object.entries(settings)) {
    if (value == null || value === "") query.delete(key);
    else query.set(key, value);
  }
  const text = query.toString();
  history.replaceState(history.state, "", `#${path}${text && `?${text}`}`);
  shownHash = location.hash;
}

function resolve(path, query) {
  const route = routes.get(path.split("/")[0]);
  if (route) return route(path, query);
  const element = path ? byId(path) : document.querySelector(".view");
  const view = element?.closest(".view");
  return view && { view, target: element === view ? null : element };
}

async function show() {
  const { hash } = location;
  const { path, query } = currentAddress();
  await unpack((path && byId(path)?.dataset.default) || path);
  if (location.hash !== hash) return;
  const found = resolve(path, query);
  const { view, target, title, inPlace } = found ?? { view: document.querySelector(".view") };
  const stays = inPlace && view.classList.contains("current");
  byId("lost").hidden = Boolean(found);
  for (const other of document.querySelectorAll(".view")) other.classList.toggle("current", other === view);
  for (const tab of document.querySelectorAll("nav a")) {
    tab.ariaCurrent = tab.hash === `#${view.dataset.tab ?? view.id}` ? "page" : null;
  }
  for (const table of view.querySelectorAll("[data-table]")) showTable(table, query);
  document.body.dataset.title ??= document.title;
  document.title = [title, document.body.dataset.title].filter(Boolean).join(" - ");
  arrive(view, target, stays);
  shownHash = location.hash;
}

function arrive(view, target, stays) {
  document.querySelector(".target")?.classList.remove("target");
  target?.classList.add("target");
  for (let fold = target?.closest("details"); fold; fold = fold.parentElement.closest("details")) fold.open = true;
  // An entry of the history gets a key on its first visit, so that Back can return to the same spot.
  const before = scrollPositions.get(history.state);
  if (history.state === null) history.replaceState(String(performance.timeOrigin + performance.now()), "");
  if (before !== undefined) scrollTo(0, before);
  else {
    if (!stays) scrollTo(0, 0);
    const { top, bottom } = target?.getBoundingClientRect() ?? {};
    const hidden = top < document.querySelector(".top").getBoundingClientRect().bottom || top < 0 || bottom > innerHeight;
    if (hidden) target.scrollIntoView({ block: target.matches("tr") ? "center" : target.matches("details") ? "start" : "nearest" });
  }
  scrollPositions.set(history.state, scrollY);
  const focused = target?.querySelector(":scope > summary") ?? target ?? view.querySelector("h1");
  if (!focused.matches("summary")) focused.tabIndex = -1;
  if (target || (shownHash !== null && !stays)) focused.focus({ preventScroll: true });
}

history.scrollRestoration = "manual";
// Scroll events come a frame late, so a click that follows at once must note the position itself.
for (const type of ["scroll", "click"]) {
  addEventListener(type, () => shownHash === location.hash && scrollPositions.set(history.state, scrollY));
}
addEventListener("hashchange", show);
addEventListener("DOMContentLoaded", show);
// A link to where the page already is changes no address, and should still lead there.
addEventListener("click", (event) => {
  const plain = !(event.ctrlKey || event.metaKey || event.shiftKey);
  if (plain && event.target.closest("a")?.getAttribute("href") === location.hash) {
    event.preventDefault();
    scrollPositions.delete(history.state);
    show();
  }
});
