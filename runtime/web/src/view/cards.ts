// A card for each session, with the end of its screen.

import { join } from "shlex";
import type { Card } from "../channel/messages";
import { arrange, type Child, el, fill, prose, visible } from "./dom";

export function titleOf(card: Card): string {
  return card.name ?? card.id;
}

export function commandOf(card: Card): string {
  return visible(join(card.command));
}

export function badges(card: Card): Child[] {
  const badge = (kind: string, text: string): Child => el("span", { class: `badge ${kind}` }, text);
  const state = card.state === "ended" ? `exit ${card.status}` : card.state;
  return [
    card.backend === "outer-boundary"
      ? badge("bad", "no sandbox")
      : card.gaps.length > 0 && badge("warn", "gaps"),
    card.waiting.length > 0
      ? badge("warn", "waiting")
      : badge({ running: "good", revoked: "bad", ending: "warn", ended: "" }[card.state], state),
  ];
}

export class Cards {
  #list = el("div", { class: "cards" });
  #empty = el("p", { class: "empty" }, ...prose("No sessions yet. Start one here, or with `airlock run`."));
  #shown = new Map<string, { card?: Card; link: HTMLAnchorElement }>();
  readonly element = el("nav", { class: "sessions", "aria-label": "Sessions" }, this.#empty, this.#list);

  update(cards: Card[], open?: string): void {
    const order = (one: Card, other: Card): number =>
      Number(one.state === "ended") - Number(other.state === "ended") ||
      one.started.localeCompare(other.started);
    this.#shown = new Map(cards.toSorted(order).map((card) => [card.id, { card, link: this.#link(card) }]));
    for (const [id, { link }] of this.#shown) link.ariaCurrent = id === open ? "page" : null;
    arrange(
      this.#list,
      Array.from(this.#shown.values(), ({ link }) => link),
    );
    this.#empty.hidden = cards.length > 0;
  }

  focus(id: string): void {
    this.#shown.get(id)?.link.focus();
  }

  #link(card: Card): HTMLAnchorElement {
    const old = this.#shown.get(card.id);
    const link = old?.link ?? el("a", { class: "card", href: `#${card.id}` });
    if (old?.card === card) return link;
    link.dataset.state = card.state;
    link.ariaLabel = `${titleOf(card)}, ${card.state}`;
    fill(
      link,
      el("div", { class: "row" }, el("strong", { class: "grow" }, titleOf(card)), ...badges(card)),
      el("div", { class: "line" }, commandOf(card)),
      el("div", { class: "line tail" }, el("bdi", {}, visible(card.workspace))),
      el("div", { class: "screen" }, el("pre", {}, card.terminal ? card.screen.join("\n") : "(no terminal)")),
    );
    return link;
  }
}
