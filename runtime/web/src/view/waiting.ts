// The hosts that sessions are waiting for, each with Allow and Deny.

import type { Channel } from "../channel/channel";
import type { Card } from "../channel/messages";
import { titleOf } from "./cards";
import { arrange, button, el, SETTLE_MILLISECONDS, visible } from "./dom";

export class Waiting {
  #control: Channel;
  #rows = new Map<string, HTMLElement>();
  #settling?: number;
  readonly element = el("ul", { class: "waiting", "aria-label": "Waiting hosts", "aria-live": "polite" });

  constructor(control: Channel) {
    this.#control = control;
  }

  /** Returns how many there are. */
  update(cards: Card[]): number {
    const now = new Map(
      cards.flatMap((card) => card.waiting.map((host) => [`${card.id} ${host}`, { card, host }])),
    );
    const gone = [...this.#rows.keys()].filter((key) => !now.has(key));
    const come = [...now].filter(([key]) => !this.#rows.has(key));
    for (const key of gone) this.#rows.delete(key);
    for (const [key, { card, host }] of come) this.#rows.set(key, this.#row(card, host));
    arrange(this.element, [...this.#rows.values()]);
    if (gone.length > 0) this.#settle([...this.#rows.values()]);
    else if (come.length > 0) this.#settle([...this.#rows.values()].slice(-come.length));
    return now.size;
  }

  #settle(rows: HTMLElement[]): void {
    const mark = (within: HTMLElement, isDisabled: boolean): void => {
      for (const allow of within.querySelectorAll<HTMLButtonElement>(".allow")) allow.disabled = isDisabled;
    };
    for (const row of rows) mark(row, true);
    clearTimeout(this.#settling);
    this.#settling = setTimeout(() => mark(this.element, false), SETTLE_MILLISECONDS);
  }

  #row(card: Card, waiting: string): HTMLElement {
    const decide = (label: string, allow: boolean): HTMLElement =>
      button(label, () => this.#control.call("session_decide", { session: card.id, waiting, allow }), {
        class: allow ? "allow" : "",
        "aria-label": `${label} ${visible(waiting)} for ${titleOf(card)}`,
      });
    const words = el(
      "span",
      {},
      el("strong", {}, titleOf(card)),
      " wants ",
      el("code", {}, visible(waiting)),
    );
    return el("li", {}, words, decide("Deny", false), decide("Allow", true));
  }
}
