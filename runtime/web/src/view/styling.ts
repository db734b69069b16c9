// Lets styles be made under a policy that allows no inline ones, and keeps the choice of light or dark.

const THEME = "airlock-1-theme";
const system = matchMedia("(prefers-color-scheme: dark)");

export const nonce: string = document.querySelector<HTMLElement>("link[nonce]")?.nonce ?? "";

/** xterm.js makes style elements, and colours cells by their style attribute. It has no setting for either. */
export function permitTerminalStyles(): void {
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
  return (localStorage.getItem(THEME) ?? (system.matches ? "dark" : "light")) === "dark";
}

function applyTheme(): void {
  document.documentElement.dataset.theme = isDark() ? "dark" : "light";
  dispatchEvent(new Event("theme"));
}

export function followTheme(): void {
  system.onchange = applyTheme;
  applyTheme();
}

/** Switching back to the system's theme follows the system again. */
export function switchTheme(): void {
  if (isDark() === system.matches) localStorage.setItem(THEME, isDark() ? "light" : "dark");
  else localStorage.removeItem(THEME);
  applyTheme();
}
