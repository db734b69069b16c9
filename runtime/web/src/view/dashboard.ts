// The page while it is connected: cards, the open session, the feed, and the hosts that wait.

import type { Machine } from "../channel/carrier";
import type { Channel } from "../channel/channel";
import type { Card, News } from "../channel/messages";
import { Cards } from "./cards";
import { el } from "./dom";
import { Feed } from "./feed";
import { SessionView } from "./session";
import { askToStart } from "./start";
import { Waiting } from "./waiting";

const CHANGES_POLICY = ["session.allow", "session.deny", "session.reload"];

export class Dashboard {
  #machine: Machine;
  #control: Channel;
  #known = new Map<string, Card>();
  #cards = new Cards();
  #feed = new Feed();
  #waiting: Waiting;
  #open?: SessionView;
  readonly element: HTMLElement;

  constructor(machine: Machine, control: Channel) {
    this.#machine = machine;
    this.#control = control;
    this.#waiting = new Waiting(control);
    this.element = el(
      "main",
      { class: "dashboard" },
      this.#waiting.element,
      this.#cards.element,
      this.#feed.element,
    );
    for (const event of ["hashchange", "theme"]) addEventListener(event, this.#render);
  }

  /** The element must be on the page by now. */
  take(news: News): void {
    if (news.type === "cards") {
      for (const card of news.changed) this.#known.set(card.id, card);
      for (const id of this.#known.keys()) if (!news.ids.includes(id)) this.#known.delete(id);
      this.#render();
    } else if (news.type === "events") {
      const nameOf = (id: string): string => this.#known.get(id)?.name ?? id;
      this.#feed.add(news.events, nameOf);
      const open = this.#open;
      if (
        news.events.some(({ session, event }) => session === open?.card.id && CHANGES_POLICY.includes(event))
      ) {
        open?.policyHasChanged();
      }
    }
  }

  start(): Promise<void> {
    return askToStart(
      this.#control,
      Array.from(this.#known.values(), (card) => card.workspace),
    );
  }

  dispose(): void {
    for (const event of ["hashchange", "theme"]) removeEventListener(event, this.#render);
    this.#open?.dispose();
    document.title = "Airlock";
  }

  #render = (): void => {
    const [cards, wanted, was] = [
      [...this.#known.values()],
      this.#known.get(location.hash.slice(1)),
      this.#open?.card.id,
    ];
    if (wanted?.id !== was) {
      this.#open?.dispose();
      this.#open = wanted && new SessionView(this.#machine, this.#control, wanted);
      if (this.#open) this.#cards.element.after(this.#open.element);
      this.element.classList.toggle("has-open", Boolean(wanted));
      this.#feed.follow(wanted?.id);
    }
    this.#cards.update(cards, wanted?.id);
    const waiting = this.#waiting.update(cards);
    this.#open?.update(wanted);
    if (was && !wanted) this.#cards.focus(was);
    // The title goes into the browser's history, so it holds nothing of a session.
    document.title = waiting > 0 ? `(${waiting}) Airlock` : "Airlock";
  };
}
