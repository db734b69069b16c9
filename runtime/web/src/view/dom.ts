// Builds the page. Strings only ever become text nodes, so nothing that an agent wrote can be markup.

export type Child = Node | string | false | null | undefined;
type Attributes = Record<string, string>;

/** An agent decides when some buttons appear, and must not be able to slide one under the pointer. */
export const SETTLE_MILLISECONDS = 600;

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

/** Makes `parent` hold `children`, and moves none that is in its place: that would take its focus away. */
export function arrange(parent: Element, children: Element[]): void {
  for (const child of [...parent.children]) if (!children.includes(child)) child.remove();
  children.forEach((child, index) => {
    if (parent.children[index] !== child) parent.insertBefore(child, parent.children[index] ?? null);
  });
}

/** Spells out control characters, and those that reorder or hide text. */
export function visible(text: string): string {
  return text.replace(/[\p{Cc}\p{Cf}]/gu, (letter) => `\\u{${letter.codePointAt(0)?.toString(16)}}`);
}

export function messageOf(error: unknown): string {
  return visible((error instanceof Error ? error.message : String(error)).trim());
}

/** Airlock's own words, with what is in backticks as code. */
export function prose(text: string): Child[] {
  return text.split("`").map((part, index) => (index % 2 ? el("code", {}, part) : part));
}

/** Does `work` unless it is under way, and says in `errors` how it failed. */
function attempt(control: HTMLElement, errors: () => Element, work: () => unknown): void {
  if (control.ariaDisabled === "true") return;
  control.ariaDisabled = "true";
  fill(errors());
  (async () => work())()
    .catch((error) => fill(errors(), ...prose(messageOf(error))))
    .finally(() => {
      control.ariaDisabled = null;
    });
}

/** Where a failure is told if its button has no place of its own for that. */
export const toast = el("p", { class: "toast", role: "alert" });
toast.onclick = () => fill(toast);

export function button(label: string, work: () => unknown, attributes: Attributes = {}): HTMLButtonElement {
  const element = el("button", { type: "button", ...attributes }, label);
  element.onclick = () =>
    attempt(element, () => element.closest("dialog")?.querySelector(".error") ?? toast, work);
  return element;
}

export function form(submit: string, work: () => unknown, ...fields: Child[]): HTMLFormElement {
  const [errors, send] = [
    el("p", { class: "error", role: "alert" }),
    el("button", { type: "submit", class: "primary" }, submit),
  ];
  const element = el("form", {}, ...fields, errors, send);
  element.onsubmit = (event) => {
    event.preventDefault();
    attempt(send, () => errors, work);
  };
  return element;
}

/** A browser would keep what is typed, to offer it again. */
export function input(attributes: Attributes = {}): HTMLInputElement {
  return el("input", { autocomplete: "off", autocapitalize: "off", spellcheck: "false", ...attributes });
}

export function field(label: string, control: HTMLElement): HTMLLabelElement {
  return el("label", {}, el("span", {}, label), control);
}

/** An agent's page can take the focus, and with it the keys, so none runs while the user types elsewhere. */
export function unloadPages(): void {
  for (const frame of document.querySelectorAll("iframe.page")) frame.remove();
}

export function dialog(title: string, ...content: Child[]): HTMLDialogElement {
  unloadPages();
  const close = button("Close", () => element.close(), { class: "quiet close" });
  const element = el("dialog", { "aria-label": title }, el("h2", {}, title), ...content, close);
  element.onclose = () => element.remove();
  document.body.append(element);
  element.showModal();
  return element;
}
