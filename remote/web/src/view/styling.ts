// Makes styles work under a Content Security Policy that forbids inline styles, and stores the light or dark theme.

const THEME_STORAGE_KEY = "airlock-1-theme";
const systemIsDark = matchMedia("(prefers-color-scheme: dark)");

export const nonce: string = document.querySelector<HTMLElement>("link[nonce]")?.nonce ?? "";

/**
 * xterm.js creates style elements, and colours cells through their style attribute. The Content Security Policy
 * blocks both and xterm.js has no option to avoid them, so this patches the two DOM methods that it uses.
 */
export function allowTerminalStyles(): void {
  const create = document.createElement.bind(document);
  document.createElement = (tag: string, options?: ElementCreationOptions): HTMLElement => {
    const element = create(tag, options);
    if (tag === "style") element.nonce = nonce;
    return element;
  };
  HTMLSpanElement.prototype.setAttribute = function (
    this: HTMLSpanElement,
    name: string,
    value: string,
  ): void {
    if (name === "style") this.style.cssText = value;
    else Element.prototype.setAttribute.call(this, name, value);
  };
}

export function isDark(): boolean {
  return (localStorage.getItem(THEME_STORAGE_KEY) ?? (systemIsDark.matches ? "dark" : "light")) === "dark";
}

function applyTheme(): void {
  document.documentElement.dataset.theme = isDark() ? "dark" : "light";
  dispatchEvent(new Event("theme"));
}

export function followSystemTheme(): void {
  systemIsDark.onchange = applyTheme;
  applyTheme();
}

/** Switching to the system's current theme clears the stored choice, so the page follows the system again. */
export function switchTheme(): void {
  if (isDark() === systemIsDark.matches) localStorage.setItem(THEME_STORAGE_KEY, isDark() ? "light" : "dark");
  else localStorage.removeItem(THEME_STORAGE_KEY);
  applyTheme();
}
