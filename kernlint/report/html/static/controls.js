// Copy buttons, the theme switch and keyboard shortcuts.

async function copy(button, code) {
  button.dataset.label ??= button.textContent;
  try {
    await navigator.clipboard.writeText(code.textContent);
    button.textContent = "Copied";
  } catch {
    // Some viewers withhold the clipboard.
    getSelection().selectAllChildren(code);
    button.textContent = document.execCommand("copy") ? "Copied" : "Selected";
  }
  byId("announcer").textContent = button.textContent;
  setTimeout(() => (button.textContent = button.dataset.label), 1500);
}

const THEME_KEY = "kernlint-theme";
const prefersDark = matchMedia("(prefers-color-scheme: dark)");

function isDark() {
  const { theme } = document.documentElement.dataset;
  return theme ? theme === "dark" : prefersDark.matches;
}

function labelThemeSwitch() {
  byId("theme").textContent = isDark() ? "Light" : "Dark";
  byId("theme").ariaLabel = `Switch to the ${isDark() ? "light" : "dark"} theme`;
}

function switchTheme() {
  const theme = isDark() ? "light" : "dark";
  document.documentElement.dataset.theme = theme;
  store(THEME_KEY, theme);
  labelThemeSwitch();
}

document.documentElement.dataset.theme = stored(THEME_KEY) ?? "";
prefersDark.addEventListener("change", labelThemeSwitch);
addEventListener("DOMContentLoaded", labelThemeSwitch);

addEventListener("click", ({ target }) => {
  if (target.matches("[data-copy]")) copy(target, target.parentElement.querySelector("code"));
  if (target.id === "theme") switchTheme();
  if (target.id === "skip") fill(document.querySelector(".current h1"), { tabindex: -1 }, []).focus();
});

// Paper cannot be unfolded, so each finding prints whole.
addEventListener("beforeprint", () => {
  const folded = document.querySelectorAll(".current .finding:not([open])");
  for (const fold of folded) fold.open = true;
  addEventListener("afterprint", () => folded.forEach((fold) => (fold.open = false)), { once: true });
});

addEventListener("keydown", (event) => {
  const search = document.querySelector(".current input[type=search]");
  if (event.key === "/" && search && !event.target.matches("input, select")) {
    event.preventDefault();
    search.focus();
  }
});
