// Functions that build DOM elements. Strings only become text nodes, so an agent's text can never be markup.

export type Child = Node | string | false | null | undefined;
type Attributes = Record<string, string>;

/**
 * How long a sensitive button ignores clicks after it appears or moves. An agent controls when some buttons
 * appear, and must not be able to put one under the pointer just before a click.
 */
export const CLICK_DELAY_MILLISECONDS = 600;

/** Replaces the children of `parent`. Falsy children are skipped. */
export function fill(parent: Element, ...children: Child[]): void {
  parent.replaceChildren(...children.filter((child): child is Node | string => Boolean(child)));
}

export function el<K extends keyof HTMLElementTagNameMap>(
  tag: K,
  attributes: Attributes = {},
  ...children: Child[]
): HTMLElementTagNameMap[K] {
  const element = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  fill(element, ...children);
  return element;
}

/** Sets the children of `parent`. A child that is already in position is not moved, so it keeps the focus. */
export function arrange(parent: Element, children: Element[]): void {
  for (const child of [...parent.children]) if (!children.includes(child)) child.remove();
  children.forEach((child, index) => {
    if (parent.children[index] !== child) parent.insertBefore(child, parent.children[index] ?? null);
  });
}

/** Escapes control characters, and format characters that can reorder or hide text. */
export function escapeInvisible(text: string): string {
  return text.replace(/[\p{Cc}\p{Cf}]/gu, (char) => `\\u{${char.codePointAt(0)?.toString(16)}}`);
}

export function messageOf(error: unknown): string {
  return escapeInvisible((error instanceof Error ? error.message : String(error)).trim());
}

/** Renders the parts of `text` that are in backticks as code. Meant for Airlock's own messages. */
export function withInlineCode(text: string): Child[] {
  return text.split("`").map((part, index) => (index % 2 ? el("code", {}, part) : part));
}

export function paragraph(text: string): HTMLElement {
  return el("p", {}, ...withInlineCode(text));
}

/** A screen that shows only a message, and optionally some controls. */
export function notice(title: string, text: string, ...content: Child[]): HTMLElement {
  return el("main", { class: "notice" }, el("div", {}, el("h2", {}, title), paragraph(text), ...content));
}

export function badge(text: string, tone: "good" | "warn" | "bad" | "" = ""): HTMLElement {
  return el("span", { class: `badge ${tone}` }, text);
}

/** Runs `action` unless the previous action of `control` is still running, and shows any error in `errorBox`. */
async function runAction(
  control: HTMLElement,
  errorBox: () => Element,
  action: () => unknown,
): Promise<void> {
  if (control.ariaDisabled === "true") return;
  control.ariaDisabled = "true";
  fill(errorBox());
  try {
    await action();
  } catch (error) {
    fill(errorBox(), ...withInlineCode(messageOf(error)));
  } finally {
    control.ariaDisabled = null;
  }
}

/** Shows the error of a button that is not in a dialog with its own error element. */
export const toast = el("p", { class: "toast", role: "alert" });
toast.onclick = () => fill(toast);

export function button(label: string, action: () => unknown, attributes: Attributes = {}): HTMLButtonElement {
  const element = el("button", { type: "button", ...attributes }, label);
  const errorBox = (): Element => element.closest("dialog")?.querySelector(".error") ?? toast;
  element.onclick = () => void runAction(element, errorBox, action);
  return element;
}

export function form(submitLabel: string, action: () => unknown, ...fields: Child[]): HTMLFormElement {
  const errorBox = el("p", { class: "error", role: "alert" });
  const submit = el("button", { type: "submit", class: "primary" }, submitLabel);
  const element = el("form", {}, ...fields, errorBox, submit);
  element.onsubmit = (event) => {
    event.preventDefault();
    void runAction(submit, () => errorBox, action);
  };
  return element;
}

/** Autocomplete is off, because the browser would otherwise store what the user types. */
export function input(attributes: Attributes = {}): HTMLInputElement {
  return el("input", { autocomplete: "off", autocapitalize: "off", spellcheck: "false", ...attributes });
}

export function field(label: string, control: HTMLElement): HTMLLabelElement {
  return el("label", {}, el("span", {}, label), control);
}

/** Call this before the user types elsewhere. An agent's page could steal the focus and read the keystrokes. */
export function unloadAgentPages(): void {
  for (const frame of document.querySelectorAll("iframe.page")) frame.remove();
}

export function dialog(title: string, ...content: Child[]): HTMLDialogElement {
  unloadAgentPages();
  const close = button("Close", () => element.close(), { class: "quiet close" });
  const element = el("dialog", { "aria-label": title }, el("h2", {}, title), ...content, close);
  element.onclose = () => element.remove();
  document.body.append(element);
  element.showModal();
  return element;
}
