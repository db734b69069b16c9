// The activity feed: the audit events of all sessions or of the open session, newest first.

import type { LogLine } from "../channel/messages";
import { el, escapeInvisible, input } from "./dom";

const MAX_LINES = 500;

/** The CSS class that colours an event's name. */
function toneOf(event: string): string {
  if (event === "session.deny" || /\.(deny|stale|revoke|limit|refuse)$/.test(event)) return "bad";
  if (/\.(ask|observe|report|protect)$/.test(event)) return "warn";
  return /^(net\.|exec\.start|session\.allow)/.test(event) ? "good" : "";
}

export class Feed {
  #list = el("ol", { tabindex: "0", "aria-label": "Decisions" });
  #filterCheckbox = input({ type: "checkbox" });
  #filterLabel = el("label", { class: "check", hidden: "" }, this.#filterCheckbox, "This session");
  #openSession?: string;
  readonly element = el(
    "aside",
    { class: "feed", "aria-label": "Activity" },
    el("div", { class: "row" }, el("h2", { class: "grow" }, "Activity"), this.#filterLabel),
    this.#list,
  );

  constructor() {
    this.#filterCheckbox.onchange = () => this.setOpenSession(this.#openSession);
  }

  add(lines: LogLine[], nameOf: (session: string) => string): void {
    for (const { time, session, event, details } of lines) {
      const head = el(
        "div",
        { class: "row" },
        el("span", { class: `event ${toneOf(event)}` }, event),
        el("span", { class: "grow" }, session && nameOf(session)),
        el("time", { datetime: time }, new Date(time).toLocaleTimeString([], { hourCycle: "h23" })),
      );
      const line = el(
        "li",
        { "data-session": session ?? "" },
        head,
        el("div", { class: "details" }, escapeInvisible(details)),
      );
      this.#applyFilter(line);
      this.#list.prepend(line);
    }
    while (this.#list.childElementCount > MAX_LINES) this.#list.lastElementChild?.remove();
  }

  setOpenSession(session?: string): void {
    this.#openSession = session;
    this.#filterLabel.hidden = !session;
    for (const line of this.#list.querySelectorAll("li")) this.#applyFilter(line);
  }

  #applyFilter(line: HTMLElement): void {
    line.hidden =
      Boolean(this.#openSession) &&
      this.#filterCheckbox.checked &&
      line.dataset.session !== this.#openSession;
  }
}
