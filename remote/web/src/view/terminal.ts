// The Terminal tab, in which the user controls or watches a session's terminal.

import { FitAddon } from "@xterm/addon-fit";
import { type ITheme, Terminal } from "@xterm/xterm";
import { Channel, type Listener } from "../channel/channel";
import type { Machine } from "../channel/server";
import { allowCopying } from "./clipboard";
import { button, el, fill, messageOf, withInlineCode } from "./dom";
import { limitRepeatCounts } from "./repeat-limits";
import { isDark } from "./styling";

type AttachMode = "Control" | "TakeOver" | "Watch";

/** Output is acknowledged after this many bytes are drawn. The daemon sends much more before it waits. */
const ACKNOWLEDGE_AFTER_BYTES = 32 << 10;

interface ExtraKey {
  label: string;
  name: string;
  /** The bytes to send. For an arrow key, only the final letter, because the prefix depends on the terminal's mode. */
  input: string;
  isArrow?: boolean;
}

/** The keys that a phone's keyboard lacks. */
const EXTRA_KEYS: ExtraKey[] = [
  { label: "Esc", name: "Escape", input: "\x1b" },
  { label: "Tab", name: "Tab", input: "\t" },
  { label: "^C", name: "Ctrl+C", input: "\x03" },
  { label: "←", name: "Left", input: "D", isArrow: true },
  { label: "↓", name: "Down", input: "B", isArrow: true },
  { label: "↑", name: "Up", input: "A", isArrow: true },
  { label: "→", name: "Right", input: "C", isArrow: true },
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
  /** Incremented on each detach, so that the callbacks of an earlier attachment do nothing. */
  #generation = 0;
  #fit = new FitAddon();
  #status = el("div", { class: "row status", role: "status", tabindex: "-1" });
  #screen = el("div", { class: "emulator" });
  #resizeObserver = new ResizeObserver(() => this.#screen.clientWidth > 0 && this.#fit.fit());
  #terminal = new Terminal({
    fontFamily: getComputedStyle(document.body).getPropertyValue("--mono"),
    fontSize: matchMedia("(max-width: 700px)").matches ? 12 : 14,
    // With a smaller line height, some fonts have their underscores cut off.
    lineHeight: 1.15,
    scrollback: 5000,
    minimumContrastRatio: 3,
    theme: theme(),
    // Clicking a hyperlink that a program has printed does nothing.
    linkHandler: { activate: () => {} },
  });
  #keys = el("div", { class: "keys" }, ...EXTRA_KEYS.map((key) => this.#keyButton(key)));
  readonly element = el("div", { class: "terminal-view" }, this.#status, this.#screen, this.#keys);

  constructor(machine: Machine, session: string) {
    this.#machine = machine;
    this.#session = session;
  }

  /** `element` must already be in the document. If another client has control, this view only watches. */
  start(hasController: boolean): void {
    const terminal = this.#terminal;
    limitRepeatCounts(terminal);
    allowCopying(terminal, (error) =>
      this.#showStatus(`In control · Cannot copy: ${messageOf(error)}`, ["Only watch", "Watch"]),
    );
    terminal.loadAddon(this.#fit);
    terminal.open(this.#screen);
    terminal.onData((keys) => this.#channel?.sendBytes(new TextEncoder().encode(keys)));
    terminal.onBinary((keys) => this.#channel?.sendBytes(Uint8Array.from(keys, (key) => key.charCodeAt(0))));
    terminal.onResize(({ cols, rows }) => this.#channel?.send({ type: "resize", size: { cols, rows } }));
    terminal.attachCustomKeyEventHandler((event) => this.#isForProgram(event));
    addEventListener("theme", this.#updateTheme);
    this.#fit.fit();
    this.#resizeObserver.observe(this.#screen);
    void this.#attach(hasController ? "Watch" : "Control");
  }

  dispose(): void {
    this.#detach();
    this.#resizeObserver.disconnect();
    removeEventListener("theme", this.#updateTheme);
    this.#terminal.dispose();
  }

  #updateTheme = (): void => {
    this.#terminal.options.theme = theme();
  };

  /** Ctrl+] moves the focus out of the terminal, because Tab is sent to the program. */
  #isForProgram(event: KeyboardEvent): boolean {
    const isLeaveKey = event.ctrlKey && (event.key === "]" || event.code === "BracketRight");
    if (!isLeaveKey) return true;
    event.preventDefault();
    (this.#status.querySelector("button") ?? this.#status).focus();
    return false;
  }

  #keyButton({ label, name, input, isArrow }: ExtraKey): HTMLElement {
    const press = (): void => {
      const arrowPrefix = this.#terminal.modes.applicationCursorKeysMode ? "\x1bO" : "\x1b[";
      this.#terminal.input(isArrow ? arrowPrefix + input : input);
    };
    const element = button(label, press, { "aria-label": name });
    // The terminal keeps the focus, so that the phone's keyboard stays open.
    element.onpointerdown = (event) => event.preventDefault();
    return element;
  }

  #detach(): void {
    this.#generation++;
    this.#channel?.close();
    this.#channel = undefined;
  }

  /** Shows `text` in the status bar, with a button for each way to attach again. */
  #showStatus(text: string, ...choices: [label: string, mode: AttachMode][]): void {
    const buttons = choices.map(([label, mode]) => button(label, () => void this.#attach(mode)));
    fill(this.#status, el("span", { class: "grow" }, ...withInlineCode(text)), ...buttons);
  }

  #onAttached(mode: AttachMode): void {
    // Unlike reset(), this reset sequence takes effect after the output that is still queued.
    this.#terminal.write("\x1bc");
    const isWatching = mode === "Watch";
    this.#terminal.options.disableStdin = isWatching;
    this.#keys.hidden = isWatching;
    if (isWatching) this.#showStatus("Watching", ["Take control", "TakeOver"]);
    else this.#showStatus("In control", ["Only watch", "Watch"]);
    this.#status.firstElementChild?.append(
      el("span", { class: "hint" }, ...withInlineCode(" · `Ctrl+]` leaves the terminal")),
    );
    if (!isWatching && !document.querySelector("dialog")) this.#terminal.focus();
  }

  /** Returns a callback that draws output and acknowledges it to the daemon. */
  #outputHandler(isCurrent: () => boolean): (bytes: Uint8Array) => void {
    let unacknowledged = 0;
    return (bytes) => {
      if (!isCurrent()) return;
      this.#terminal.write(bytes, () => {
        unacknowledged += bytes.length;
        if (unacknowledged < ACKNOWLEDGE_AFTER_BYTES || !isCurrent()) return;
        this.#channel?.send({ type: "shown", bytes: unacknowledged });
        unacknowledged = 0;
      });
    };
  }

  /** Attaches on a new channel, and returns why the channel ended. */
  async #runChannel(mode: AttachMode, listener: Listener, isCurrent: () => boolean): Promise<unknown> {
    const channel = await Channel.open(
      this.#machine,
      { purpose: "terminal", session: this.#session },
      listener,
    );
    if (!isCurrent()) return channel.close();
    this.#channel = channel;
    const { cols, rows } = this.#terminal;
    channel.send({ type: "attach", seating: mode, size: { cols, rows } });
    return channel.ended;
  }

  async #attach(mode: AttachMode): Promise<void> {
    this.#detach();
    const generation = this.#generation;
    const isCurrent = (): boolean => generation === this.#generation;
    let detachReason = "";
    const listener: Listener = {
      onBytes: this.#outputHandler(isCurrent),
      onMessage: (message) => {
        if (message.type === "parted") detachReason = message.why;
        if (message.type === "attached" && isCurrent()) this.#onAttached(mode);
      },
    };
    this.#showStatus("Attaching…");
    const endReason = await this.#runChannel(mode, listener, isCurrent).catch((error: unknown) => error);
    if (!isCurrent()) return;
    this.#detach();
    if (detachReason === "Displaced") await this.#attach("Watch");
    else if (detachReason === "Closed") this.#showStatus("The session has ended.");
    else this.#showStatus(messageOf(endReason), ["Watch", "Watch"], ["Take control", "TakeOver"]);
  }
}
