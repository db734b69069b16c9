// The open session: its terminal, policy and preview, and what ends it.

import type { Machine } from "../channel/carrier";
import type { Channel } from "../channel/channel";
import type { Card, Policy } from "../channel/messages";
import { badges, commandOf, titleOf } from "./cards";
import {
  button,
  type Child,
  dialog,
  el,
  fill,
  form,
  input,
  messageOf,
  prose,
  unloadPages,
  visible,
} from "./dom";
import { policyView } from "./policy";
import { type Preview, previewView } from "./preview";
import { isDark } from "./styling";
import { TerminalView } from "./terminal";

const TABS = ["Terminal", "Policy", "Preview"] as const;
type Tab = (typeof TABS)[number];

function byTab<T>(make: (tab: Tab) => T): Record<Tab, T> {
  return { Terminal: make("Terminal"), Policy: make("Policy"), Preview: make("Preview") };
}

export class SessionView {
  card: Card;
  #machine: Machine;
  #control: Channel;
  #terminal?: TerminalView;
  #tab: Tab = "Terminal";
  /** For each tab, what its content was made from. */
  #madeFrom: Partial<Record<Tab, string>> = {};
  #policyChanges = 0;
  #title = el("div", { class: "title" });
  #actions = el(
    "div",
    { class: "row" },
    button("Stop", () => this.#confirmStop()),
    button("Revoke", () => this.#confirmRevoke(), { class: "danger" }),
  );
  #tabs = byTab((tab) => button(tab, () => this.#select(tab), { role: "tab", "aria-controls": tab }));
  #panels = byTab((tab) => el("div", { role: "tabpanel", id: tab, "aria-label": tab }));
  readonly element: HTMLElement;

  constructor(machine: Machine, control: Channel, card: Card) {
    this.#machine = machine;
    this.#control = control;
    this.card = card;
    const tabs = el("div", { role: "tablist" }, ...Object.values(this.#tabs));
    tabs.onkeydown = ({ key }) => {
      const step = { ArrowLeft: -1, ArrowRight: 1 }[key];
      const next = step && TABS.at((TABS.indexOf(this.#tab) + step) % TABS.length);
      if (!next) return;
      this.#select(next);
      this.#tabs[next].focus();
    };
    this.#panels.Policy.tabIndex = 0;
    const back = el("a", { class: "back", href: "#", "aria-label": "All sessions" }, "←");
    const head = el("div", { class: "head" }, back, this.#title, this.#actions);
    this.element = el(
      "section",
      { class: "session", "aria-label": "Session" },
      head,
      tabs,
      ...Object.values(this.#panels),
    );
  }

  /** The element must be on the page by now. */
  update(card: Card = this.card): void {
    this.card = card;
    const where = `${commandOf(card)} in ${visible(card.workspace)}`;
    const heading = el("div", { class: "row wrap" }, el("h2", {}, titleOf(card)), ...badges(card));
    if (this.#title.textContent !== heading.textContent + where) {
      fill(this.#title, heading, el("div", { class: "line", title: where }, where));
    }
    this.#actions.hidden = card.state === "ended";
    this.#tabs.Preview.classList.toggle("has-content", card.preview !== null);
    for (const tab of TABS) {
      this.#tabs[tab].ariaSelected = String(tab === this.#tab);
      this.#tabs[tab].tabIndex = tab === this.#tab ? 0 : -1;
      this.#panels[tab].hidden = tab !== this.#tab;
    }
    if (this.#tab === "Terminal") this.#showTerminal();
    if (this.#tab === "Policy") this.#showPolicy();
    if (this.#tab === "Preview") this.#showPreview();
  }

  policyHasChanged(): void {
    this.#policyChanges++;
    this.update();
  }

  dispose(): void {
    this.#terminal?.dispose();
    this.element.remove();
  }

  #select(tab: Tab): void {
    if (tab !== "Preview") unloadPages();
    this.#tab = tab;
    this.update();
  }

  #ask<T>(name: string, more: object = {}): Promise<T> {
    return this.#control.call(name, { session: this.card.id, ...more });
  }

  #isNew(tab: Tab, from: string): boolean {
    const isNew = this.#madeFrom[tab] !== from;
    this.#madeFrom[tab] = from;
    return isNew;
  }

  async #load(tab: Tab, from: string, make: () => Promise<Child[]>): Promise<void> {
    if (!this.#isNew(tab, from)) return;
    const content = await make().catch((error) => [el("p", { class: "empty" }, ...prose(messageOf(error)))]);
    if (this.#madeFrom[tab] === from) fill(this.#panels[tab], ...content);
  }

  #showTerminal(): void {
    const { id, state, terminal, notes } = this.card;
    if (state === "ended") {
      void this.#load("Terminal", "ended", async () => {
        this.#terminal?.dispose();
        this.#terminal = undefined;
        const text = terminal && (await this.#ask<{ text: string }>("terminal_read", { lines: 2500 })).text;
        const said = notes.map((note) => el("p", { class: "note" }, visible(note)));
        return [
          el("div", { class: "last-text", tabindex: "0" }, el("div", {}, el("pre", {}, text), ...said)),
        ];
      });
    } else if (!terminal) {
      const advice = "This session has no terminal. `airlock run -d` and `--keep` give a session one.";
      void this.#load("Terminal", "none", async () => [el("p", { class: "empty" }, ...prose(advice))]);
    } else if (this.#isNew("Terminal", "live")) {
      this.#terminal = new TerminalView(this.#machine, id);
      fill(this.#panels.Terminal, this.#terminal.element);
      this.#terminal.start(terminal.attached);
    }
  }

  #showPolicy(): void {
    const make = async (): Promise<Child[]> =>
      this.card.state === "ended"
        ? [el("p", { class: "empty" }, "The session has ended, so it is allowed nothing.")]
        : policyView(this.card, await this.#ask<Policy>("session_policy"));
    void this.#load("Policy", `${this.card.state} ${this.#policyChanges}`, make);
  }

  #showPreview(): void {
    const make = async (): Promise<Child[]> => previewView(await this.#ask<Preview>("session_preview"));
    void this.#load("Preview", `${this.card.preview} ${isDark()}`, make);
  }

  #confirm(verb: string, work: () => Promise<unknown>, ...content: Child[]): void {
    const confirmation = form(verb, () => work().then(() => asking.close()), ...content);
    const asking = dialog(`${verb} ${titleOf(this.card)}?`, confirmation);
  }

  #confirmStop(): void {
    this.#confirm(
      "Stop",
      () => this.#ask("terminal_stop"),
      el("p", {}, "This ends the session and all its processes."),
    );
  }

  #confirmRevoke(): void {
    const keep = input({ type: "checkbox" });
    const choice = el("label", { class: "check" }, keep, "Leave its processes running");
    const words = el("p", {}, "This cuts its network, tools and secrets at once, and then ends it.");
    this.#confirm("Revoke", () => this.#ask("session_revoke", { keep_running: keep.checked }), words, choice);
  }
}
