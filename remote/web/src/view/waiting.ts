// The hosts that sessions are waiting for, each with an Allow and a Deny button.

import type { Channel } from "../channel/channel";
import type { Card } from "../channel/messages";
import { titleOf } from "./cards";
import { arrange, button, CLICK_DELAY_MILLISECONDS, el, escapeInvisible } from "./dom";

function allowButtons(parent: HTMLElement): HTMLButtonElement[] {
  return [...parent.querySelectorAll<HTMLButtonElement>(".allow")];
}

export class WaitingHosts {
  #control: Channel;
  #rows = new Map<string, HTMLElement>();
  #enableTimer?: number;
  readonly element = el("ul", { class: "waiting", "aria-label": "Waiting hosts", "aria-live": "polite" });

  constructor(control: Channel) {
    this.#control = control;
  }

  /** Returns the number of waiting hosts. */
  update(cards: Card[]): number {
    const currentKeys = new Set<string>();
    const addedRows: HTMLElement[] = [];
    for (const card of cards) {
      for (const host of card.waiting) {
        const key = `${card.id} ${host}`;
        currentKeys.add(key);
        if (this.#rows.has(key)) continue;
        const row = this.#row(card, host);
        this.#rows.set(key, row);
        addedRows.push(row);
      }
    }
    const removedKeys = [...this.#rows.keys()].filter((key) => !currentKeys.has(key));
    for (const key of removedKeys) this.#rows.delete(key);

    const rows = [...this.#rows.values()];
    arrange(this.element, rows);
    // Removing a row moves the other rows, so any of their buttons may have just come under the pointer.
    if (removedKeys.length > 0) this.#disableBriefly(rows);
    else if (addedRows.length > 0) this.#disableBriefly(addedRows);
    return rows.length;
  }

  /** Disables the Allow buttons of `rows`, and enables all Allow buttons after a delay. */
  #disableBriefly(rows: HTMLElement[]): void {
    for (const allow of rows.flatMap(allowButtons)) allow.disabled = true;
    clearTimeout(this.#enableTimer);
    this.#enableTimer = setTimeout(() => {
      for (const allow of allowButtons(this.element)) allow.disabled = false;
    }, CLICK_DELAY_MILLISECONDS);
  }

  #row(card: Card, waiting: string): HTMLElement {
    const decisionButton = (label: string, allow: boolean): HTMLElement =>
      button(label, () => this.#control.call("session_decide", { session: card.id, waiting, allow }), {
        class: allow ? "allow" : "",
        "aria-label": `${label} ${escapeInvisible(waiting)} for ${titleOf(card)}`,
      });
    const description = el(
      "span",
      {},
      el("strong", {}, titleOf(card)),
      " wants ",
      el("code", {}, escapeInvisible(waiting)),
    );
    return el("li", {}, description, decisionButton("Deny", false), decisionButton("Allow", true));
  }
}
