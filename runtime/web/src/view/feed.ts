// The decisions of all sessions, or of the open one, newest first.

import type { LogLine } from "../channel/messages";
import { el, input, visible } from "./dom";

const MOST_LINES = 500;

function kindOf(event: string): string {
  if (event === "session.deny" || /\.(deny|stale|revoke|limit|refuse)$/.test(event)) return "bad";
  if (/\.(ask|observe|report|protect)$/.test(event)) return "warn";
  return /^(net\.|exec\.start|session\.allow)/.test(event) ? "good" : "";
}

export class Feed {
  #list = el("ol", { tabindex: "0", "aria-label": "Decisions" });
  #onlyOpen = input({ type: "checkbox" });
  #choice = el("label", { class: "check", hidden: "" }, this.#onlyOpen, "This session");
  #open?: string;
  readonly element = el(
    "aside",
    { class: "feed", "aria-label": "Activity" },
    el("div", { class: "row" }, el("h2", { class: "grow" }, "Activity"), this.#choice),
    this.#list,
  );

  constructor() {
    this.#onlyOpen.onchange = () => this.follow(this.#open);
  }

  add(lines: LogLine[], nameOf: (session: string) => string): void {
    for (const { time, session, event, details } of lines) {
      const head = el(
        "div",
        { class: "row" },
        el("span", { class: `event ${kindOf(event)}` }, event),
        el("span", { class: "grow" }, session && nameOf(session)),
        el("time", { datetime: time }, new Date(time).toLocaleTimeString([], { hourCycle: "h23" })),
      );
      const line = el(
        "li",
        { "data-session": session ?? "" },
        head,
        el("div", { class: "details" }, visible(details)),
      );
      this.#sift(line);
      this.#list.prepend(line);
    }
    while (this.#list.childElementCount > MOST_LINES) this.#list.lastElementChild?.remove();
  }

  follow(open?: string): void {
    this.#open = open;
    this.#choice.hidden = !open;
    for (const line of this.#list.querySelectorAll("li")) this.#sift(line);
  }

  #sift(line: HTMLElement): void {
    line.hidden = Boolean(this.#open) && this.#onlyOpen.checked && line.dataset.session !== this.#open;
  }
}
