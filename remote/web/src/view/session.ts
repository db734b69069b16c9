// The open session: its terminal, changes, policy and preview tabs, and the Stop and Revoke buttons.

import type { Channel } from "../channel/channel";
import type { Card, Policy } from "../channel/messages";
import type { Machine } from "../channel/server";
import { badges, commandOf, titleOf } from "./cards";
import { ChangesView } from "./changes";
import {
  button,
  type Child,
  dialog,
  el,
  escapeInvisible,
  fill,
  form,
  input,
  messageOf,
  unloadAgentPages,
  withInlineCode,
} from "./dom";
import { policyView } from "./policy";
import { type Preview, previewView } from "./preview";
import { isDark } from "./styling";
import { TerminalView } from "./terminal";

const FINAL_OUTPUT_LINES = 2500;

const TABS = ["Terminal", "Changes", "Policy", "Preview"] as const;
type Tab = (typeof TABS)[number];

function byTab<T>(build: (tab: Tab) => T): Record<Tab, T> {
  return {
    Terminal: build("Terminal"),
    Changes: build("Changes"),
    Policy: build("Policy"),
    Preview: build("Preview"),
  };
}

export class SessionView {
  card: Card;
  #machine: Machine;
  #control: Channel;
  #terminal?: TerminalView;
  #changes = new ChangesView((name, args) => this.#call(name, args));
  #tab: Tab = "Terminal";
  /** For each tab, the version of the data that it shows. A tab is rebuilt when that version changes. */
  #versions: Partial<Record<Tab, string>> = {};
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
      if (key === "ArrowLeft") this.#selectAdjacent(-1);
      if (key === "ArrowRight") this.#selectAdjacent(1);
    };
    this.#panels.Policy.tabIndex = 0;
    fill(this.#panels.Changes, this.#changes.element);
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

  /** `element` must already be in the document. */
  update(card: Card = this.card): void {
    this.card = card;
    const summary = `${commandOf(card)} in ${escapeInvisible(card.workspace)}`;
    const heading = el("div", { class: "row wrap" }, el("h2", {}, titleOf(card)), ...badges(card));
    if (this.#title.textContent !== heading.textContent + summary) {
      fill(this.#title, heading, el("div", { class: "line", title: summary }, summary));
    }
    this.#actions.hidden = card.state === "ended";
    this.#tabs.Preview.classList.toggle("has-content", card.preview !== null);
    for (const tab of TABS) {
      this.#tabs[tab].ariaSelected = String(tab === this.#tab);
      this.#tabs[tab].tabIndex = tab === this.#tab ? 0 : -1;
      this.#panels[tab].hidden = tab !== this.#tab;
    }
    if (this.#tab === "Terminal") this.#showTerminal();
    if (this.#tab === "Changes") this.#showChanges();
    if (this.#tab === "Policy") this.#showPolicy();
    if (this.#tab === "Preview") this.#showPreview();
  }

  reloadPolicy(): void {
    this.#policyChanges++;
    this.update();
  }

  dispose(): void {
    this.#terminal?.dispose();
    this.element.remove();
  }

  #select(tab: Tab): void {
    if (tab !== "Preview") unloadAgentPages();
    this.#tab = tab;
    this.#versions.Changes = undefined;
    this.update();
  }

  #selectAdjacent(step: -1 | 1): void {
    const next = TABS.at((TABS.indexOf(this.#tab) + step) % TABS.length);
    if (!next) return;
    this.#select(next);
    this.#tabs[next].focus();
  }

  /** Calls an operation of the daemon on this session. */
  #call<T>(name: string, args: object = {}): Promise<T> {
    return this.#control.call(name, { session: this.card.id, ...args });
  }

  /** Records that `tab` shows `version`, and returns whether that is a change. */
  #setVersion(tab: Tab, version: string): boolean {
    const hasChanged = this.#versions[tab] !== version;
    this.#versions[tab] = version;
    return hasChanged;
  }

  async #load(tab: Tab, version: string, build: () => Promise<Child[]>): Promise<void> {
    if (!this.#setVersion(tab, version)) return;
    const content = await build().catch((error) => [
      el("p", { class: "empty" }, ...withInlineCode(messageOf(error))),
    ]);
    if (this.#versions[tab] === version) fill(this.#panels[tab], ...content);
  }

  #showTerminal(): void {
    const { id, state, terminal } = this.card;
    if (state === "ended") {
      void this.#load("Terminal", "ended", () => this.#finalOutput());
    } else if (!terminal) {
      const advice = "This session has no terminal. `airlock run -d` and `--keep` give a session one.";
      void this.#load("Terminal", "none", async () => [
        el("p", { class: "empty" }, ...withInlineCode(advice)),
      ]);
    } else if (this.#setVersion("Terminal", "live")) {
      this.#terminal = new TerminalView(this.#machine, id);
      fill(this.#panels.Terminal, this.#terminal.element);
      this.#terminal.start(terminal.attached);
    }
  }

  /** Replaces the terminal of an ended session with its last output and its notes. */
  async #finalOutput(): Promise<Child[]> {
    this.#terminal?.dispose();
    this.#terminal = undefined;
    const { terminal, notes } = this.card;
    const output =
      terminal && (await this.#call<{ text: string }>("terminal_read", { lines: FINAL_OUTPUT_LINES }));
    const noteElements = notes.map((note) => el("p", { class: "note" }, escapeInvisible(note)));
    const content = el("div", {}, el("pre", {}, output?.text), ...noteElements);
    return [el("div", { class: "last-text", tabindex: "0" }, content)];
  }

  /** Reading a diff costs the daemon some work, so it is read when the tab is chosen and when the session ends. */
  #showChanges(): void {
    if (this.#setVersion("Changes", this.card.state)) void this.#changes.load(this.card.state !== "ended");
  }

  #showPolicy(): void {
    const build = async (): Promise<Child[]> =>
      this.card.state === "ended"
        ? [el("p", { class: "empty" }, "The session has ended, so it is allowed nothing.")]
        : policyView(this.card, await this.#call<Policy>("session_policy"));
    void this.#load("Policy", `${this.card.state} ${this.#policyChanges}`, build);
  }

  #showPreview(): void {
    const build = async (): Promise<Child[]> => previewView(await this.#call<Preview>("session_preview"));
    void this.#load("Preview", `${this.card.preview} ${isDark()}`, build);
  }

  #confirm(verb: string, action: () => Promise<unknown>, ...content: Child[]): void {
    const confirmation = form(verb, () => action().then(() => modal.close()), ...content);
    const modal = dialog(`${verb} ${titleOf(this.card)}?`, confirmation);
  }

  #confirmStop(): void {
    this.#confirm(
      "Stop",
      () => this.#call("terminal_stop"),
      el("p", {}, "This ends the session and all its processes."),
    );
  }

  #confirmRevoke(): void {
    const keepRunning = input({ type: "checkbox" });
    const keepLabel = el("label", { class: "check" }, keepRunning, "Leave its processes running");
    const explanation = el("p", {}, "This cuts its network, tools and secrets at once, and then ends it.");
    this.#confirm(
      "Revoke",
      () => this.#call("session_revoke", { keep_running: keepRunning.checked }),
      explanation,
      keepLabel,
    );
  }
}
