// A card for each session, with the last lines of the session's screen.

import { join } from "shlex";
import type { Card } from "../channel/messages";
import { arrange, badge, type Child, el, escapeInvisible, fill, withInlineCode } from "./dom";

export function titleOf(card: Card): string {
  return card.name ?? card.id;
}

export function commandOf(card: Card): string {
  return escapeInvisible(join(card.command));
}

const STATE_TONES = { running: "good", revoked: "bad", ending: "warn", ended: "" } as const;

function sandboxBadge(card: Card): Child {
  if (card.backend === "outer-boundary") return badge("no sandbox", "bad");
  return card.gaps.length > 0 && badge("gaps", "warn");
}

function stateBadge(card: Card): Child {
  if (card.waiting.length > 0) return badge("waiting", "warn");
  return badge(card.state === "ended" ? `exit ${card.status}` : card.state, STATE_TONES[card.state]);
}

export function badges(card: Card): Child[] {
  return [sandboxBadge(card), stateBadge(card)];
}

/** Sorts ended sessions last, and otherwise by start time. */
function compareCards(a: Card, b: Card): number {
  const hasEnded = a.state === "ended";
  if (hasEnded !== (b.state === "ended")) return hasEnded ? 1 : -1;
  return a.started.localeCompare(b.started);
}

export class Cards {
  #list = el("div", { class: "cards" });
  #empty = el(
    "p",
    { class: "empty" },
    ...withInlineCode("No sessions yet. Start one here, or with `airlock run`."),
  );
  #rendered = new Map<string, { card?: Card; link: HTMLAnchorElement }>();
  readonly element = el("nav", { class: "sessions", "aria-label": "Sessions" }, this.#empty, this.#list);

  update(cards: Card[], openId?: string): void {
    const sorted = cards.toSorted(compareCards);
    this.#rendered = new Map(sorted.map((card) => [card.id, { card, link: this.#link(card) }]));
    for (const [id, { link }] of this.#rendered) link.ariaCurrent = id === openId ? "page" : null;
    const links = Array.from(this.#rendered.values(), ({ link }) => link);
    arrange(this.#list, links);
    this.#empty.hidden = cards.length > 0;
  }

  focus(id: string): void {
    this.#rendered.get(id)?.link.focus();
  }

  /** Returns the card's element, which is reused so that it keeps the focus. */
  #link(card: Card): HTMLAnchorElement {
    const previous = this.#rendered.get(card.id);
    const link = previous?.link ?? el("a", { class: "card", href: `#${card.id}` });
    if (previous?.card === card) return link;
    link.dataset.state = card.state;
    link.ariaLabel = `${titleOf(card)}, ${card.state}`;
    fill(
      link,
      el("div", { class: "row" }, el("strong", { class: "grow" }, titleOf(card)), ...badges(card)),
      el("div", { class: "line" }, commandOf(card)),
      el("div", { class: "line tail" }, el("bdi", {}, escapeInvisible(card.workspace))),
      el("div", { class: "screen" }, el("pre", {}, card.terminal ? card.screen.join("\n") : "(no terminal)")),
    );
    return link;
  }
}
