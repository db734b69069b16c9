// The main screen: the session cards, the open session, the activity feed and the waiting hosts.

import type { Channel } from "../channel/channel";
import type { Card, DaemonMessage, LogLine } from "../channel/messages";
import type { Machine } from "../channel/server";
import { Cards } from "./cards";
import { el } from "./dom";
import { Feed } from "./feed";
import { showNewSessionDialog } from "./new-session";
import { SessionView } from "./session";
import { WaitingHosts } from "./waiting";

/** The audit events after which a session's policy may have changed. */
const POLICY_EVENTS = ["session.allow", "session.deny", "session.grant", "session.reload"];

export class Dashboard {
  #machine: Machine;
  #control: Channel;
  #sessions = new Map<string, Card>();
  #cards = new Cards();
  #feed = new Feed();
  #waiting: WaitingHosts;
  #openView?: SessionView;
  readonly element: HTMLElement;

  constructor(machine: Machine, control: Channel) {
    this.#machine = machine;
    this.#control = control;
    this.#waiting = new WaitingHosts(control);
    this.element = el(
      "main",
      { class: "dashboard" },
      this.#waiting.element,
      this.#cards.element,
      this.#feed.element,
    );
    for (const event of ["hashchange", "theme"]) addEventListener(event, this.#render);
  }

  /** `element` must already be in the document. */
  handleMessage(message: DaemonMessage): void {
    if (message.type === "cards") this.#updateSessions(message.ids, message.changed);
    else if (message.type === "events") this.#addEvents(message.events);
  }

  startSession(): Promise<void> {
    const workspaces = Array.from(this.#sessions.values(), (card) => card.workspace);
    return showNewSessionDialog(this.#control, workspaces);
  }

  dispose(): void {
    for (const event of ["hashchange", "theme"]) removeEventListener(event, this.#render);
    this.#openView?.dispose();
    document.title = "Airlock";
  }

  #updateSessions(ids: string[], changed: Card[]): void {
    for (const card of changed) this.#sessions.set(card.id, card);
    for (const id of this.#sessions.keys()) {
      if (!ids.includes(id)) this.#sessions.delete(id);
    }
    this.#render();
  }

  #addEvents(events: LogLine[]): void {
    this.#feed.add(events, (id) => this.#sessions.get(id)?.name ?? id);
    const openId = this.#openView?.card.id;
    if (events.some(({ session, event }) => session === openId && POLICY_EVENTS.includes(event))) {
      this.#openView?.reloadPolicy();
    }
  }

  /** Closes the open session's view, and opens a view for `card` if there is one. */
  #switchTo(card: Card | undefined): void {
    this.#openView?.dispose();
    this.#openView = card && new SessionView(this.#machine, this.#control, card);
    if (this.#openView) this.#cards.element.after(this.#openView.element);
    this.element.classList.toggle("has-open", Boolean(card));
    this.#feed.setOpenSession(card?.id);
  }

  #render = (): void => {
    const cards = [...this.#sessions.values()];
    const selected = this.#sessions.get(location.hash.slice(1));
    const previousId = this.#openView?.card.id;
    if (selected?.id !== previousId) this.#switchTo(selected);
    this.#cards.update(cards, selected?.id);
    const waitingCount = this.#waiting.update(cards);
    this.#openView?.update(selected);
    if (previousId && !selected) this.#cards.focus(previousId);
    // The browser stores the title in its history, so the title must not reveal anything about a session.
    document.title = waitingCount > 0 ? `(${waitingCount}) Airlock` : "Airlock";
  };
}
