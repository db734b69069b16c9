// A session's terminal: in control of it, or watching.

import { FitAddon } from "@xterm/addon-fit";
import { type ITheme, Terminal } from "@xterm/xterm";
import type { Machine } from "../channel/carrier";
import { Channel, type Listener } from "../channel/channel";
import { boundCounts } from "./counts";
import { button, el, fill, messageOf, prose } from "./dom";
import { isDark } from "./styling";

type Seating = "Control" | "TakeOver" | "Watch";

/** Output is acknowledged once this much is drawn, which is well within what the daemon sends ahead. */
const ACKNOWLEDGED = 32 << 10;

/** What a phone's keyboard lacks. An arrow is given by its last letter. */
const KEYS: [string, string, string][] = [
  ["Esc", "Escape", "\x1b"],
  ["Tab", "Tab", "\t"],
  ["^C", "Ctrl+C", "\x03"],
  ["←", "Left", "D"],
  ["↓", "Down", "B"],
  ["↑", "Up", "A"],
  ["→", "Right", "C"],
];

function theme(): ITheme {
  const [background, foreground] = isDark() ? ["#0c1014", "#dbe2e8"] : ["#ffffff", "#1b232b"];
  return {
    background,
    foreground,
    cursor: foreground,
    cursorAccent: background,
    selectionBackground: "#1f9d8b55",
  };
}

export class TerminalView {
  #machine: Machine;
  #session: string;
  #channel?: Channel;
  #attempt = 0;
  #fit = new FitAddon();
  #status = el("div", { class: "row status", role: "status", tabindex: "-1" });
  #screen = el("div", { class: "emulator" });
  #sizes = new ResizeObserver(() => this.#screen.clientWidth > 0 && this.#fit.fit());
  #terminal = new Terminal({
    fontFamily: getComputedStyle(document.body).getPropertyValue("--mono"),
    fontSize: matchMedia("(max-width: 700px)").matches ? 12 : 14,
    // With less, some fonts lose their underscores.
    lineHeight: 1.15,
    scrollback: 5000,
    minimumContrastRatio: 3,
    theme: theme(),
    // A program's hyperlinks lead nowhere.
    linkHandler: { activate: () => {} },
  });
  #keys = el("div", { class: "keys" }, ...KEYS.map((key) => this.#key(...key)));
  readonly element = el("div", { class: "terminal-view" }, this.#status, this.#screen, this.#keys);

  constructor(machine: Machine, session: string) {
    this.#machine = machine;
    this.#session = session;
  }

  /** The element must be on the page by now. */
  start(isTaken: boolean): void {
    const terminal = this.#terminal;
    boundCounts(terminal);
    terminal.loadAddon(this.#fit);
    terminal.open(this.#screen);
    terminal.onData((keys) => this.#channel?.sendBytes(new TextEncoder().encode(keys)));
    terminal.onBinary((keys) => this.#channel?.sendBytes(Uint8Array.from(keys, (key) => key.charCodeAt(0))));
    terminal.onResize(({ cols, rows }) => this.#channel?.send({ type: "resize", size: { cols, rows } }));
    terminal.attachCustomKeyEventHandler((event) => this.#isForProgram(event));
    addEventListener("theme", this.#retheme);
    this.#fit.fit();
    this.#sizes.observe(this.#screen);
    void this.#attach(isTaken ? "Watch" : "Control");
  }

  dispose(): void {
    this.#leave();
    this.#sizes.disconnect();
    removeEventListener("theme", this.#retheme);
    this.#terminal.dispose();
  }

  #retheme = (): void => {
    this.#terminal.options.theme = theme();
  };

  /** Tab belongs to the program, so the keyboard needs another way out. */
  #isForProgram(event: KeyboardEvent): boolean {
    if (!event.ctrlKey || (event.key !== "]" && event.code !== "BracketRight")) return true;
    event.preventDefault();
    (this.#status.querySelector("button") ?? this.#status).focus();
    return false;
  }

  #key(label: string, name: string, keys: string): HTMLElement {
    const arrow = (): string => (this.#terminal.modes.applicationCursorKeysMode ? "\x1bO" : "\x1b[");
    const key = button(label, () => this.#terminal.input(/[A-D]/.test(keys) ? arrow() + keys : keys), {
      "aria-label": name,
    });
    // The terminal keeps the focus, and so the phone's keyboard stays up.
    key.onpointerdown = (event) => event.preventDefault();
    return key;
  }

  #leave(): void {
    this.#attempt++;
    this.#channel?.close();
    this.#channel = undefined;
  }

  #say(words: string, ...choices: [string, Seating][]): void {
    const buttons = choices.map(([label, seating]) => button(label, () => void this.#attach(seating)));
    fill(this.#status, el("span", { class: "grow" }, ...prose(words)), ...buttons);
  }

  #seated(seating: Seating): void {
    const isWatching = seating === "Watch";
    this.#terminal.options.disableStdin = isWatching;
    this.#keys.hidden = isWatching;
    if (isWatching) this.#say("Watching", ["Take control", "TakeOver"]);
    else this.#say("In control", ["Only watch", "Watch"]);
    this.#status.firstElementChild?.append(
      el("span", { class: "hint" }, ...prose(" · `Ctrl+]` leaves the terminal")),
    );
    if (!isWatching && !document.querySelector("dialog")) this.#terminal.focus();
  }

  async #attach(seating: Seating): Promise<void> {
    this.#leave();
    const [attempt, terminal] = [this.#attempt, this.#terminal];
    let [drawn, parting] = [0, ""];
    const listener: Listener = {
      bytes: (bytes) => {
        if (attempt !== this.#attempt) return;
        terminal.write(bytes, () => {
          drawn += bytes.length;
          if (drawn < ACKNOWLEDGED || attempt !== this.#attempt) return;
          this.#channel?.send({ type: "shown", bytes: drawn });
          drawn = 0;
        });
      },
      news: (news) => {
        if (news.type === "parted") parting = news.why;
        if (news.type !== "attached" || attempt !== this.#attempt) return;
        // In turn with what is still to be drawn, unlike reset().
        terminal.write("\x1bc");
        this.#seated(seating);
      },
    };
    this.#say("Attaching…");
    const attending = async (): Promise<unknown> => {
      const channel = await Channel.open(
        this.#machine,
        { purpose: "terminal", session: this.#session },
        listener,
      );
      if (attempt !== this.#attempt) return channel.close();
      this.#channel = channel;
      channel.send({ type: "attach", seating, size: { cols: terminal.cols, rows: terminal.rows } });
      return channel.ended;
    };
    const why = await attending().catch((error: unknown) => error);
    if (attempt !== this.#attempt) return;
    this.#leave();
    if (parting === "Displaced") await this.#attach("Watch");
    else if (parting === "Closed") this.#say("The session has ended.");
    else this.#say(messageOf(why), ["Watch", "Watch"], ["Take control", "TakeOver"]);
  }
}
