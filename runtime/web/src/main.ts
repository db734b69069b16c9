// Connects to the machine, shows whatever screen that leads to, and connects again.

import { findMachine, type Machine, SignedOut, takeSecret } from "./channel/carrier";
import { Channel } from "./channel/channel";
import { ChangedKey } from "./channel/keys";
import type { News } from "./channel/messages";
import { lockStatus } from "./channel/passkeys";
import { Dashboard } from "./view/dashboard";
import { button, el, fill, messageOf, toast, visible } from "./view/dom";
import { changedKeyNotice, lockedNotice, notice, showSecurity } from "./view/security";
import { followTheme, permitTerminalStyles, switchTheme } from "./view/styling";

const RETRY_MILLISECONDS = 2000;

const name = el("span", { class: "grow machine" });
const actions = el("div", { class: "row" });
let screen: HTMLElement = el("main");
let screenKind = "";

/** A screen stays while it is of the same kind, and so does what is typed into it. */
function show(kind: string, make: () => HTMLElement, ...buttons: HTMLElement[]): void {
  if (kind === screenKind) return;
  const next = make();
  for (const asking of document.querySelectorAll("dialog")) asking.close();
  screen.replaceWith(next);
  fill(actions, ...buttons);
  [screen, screenKind] = [next, kind];
}

/** Returns why the connection has ended. */
async function attend(machine: Machine): Promise<Error> {
  let dashboard: Dashboard | undefined;
  const news = (news: News): void => {
    if (!dashboard) {
      const made = new Dashboard(machine, control);
      const security = button("Security", () => showSecurity(machine), { class: "quiet" });
      show(
        "dashboard",
        () => made.element,
        security,
        button("New session", () => made.start(), { class: "primary" }),
      );
      dashboard = made;
    }
    dashboard.take(news);
  };
  const control = await Channel.open(machine, { purpose: "control" }, { news });
  const why = await control.ended;
  dashboard?.dispose();
  return why;
}

async function connect(retry: () => void): Promise<void> {
  const machine = await findMachine();
  fill(name, visible(machine.name));
  try {
    let status = await lockStatus(machine);
    if (status.admitted) {
      const why = await attend(machine);
      show(why.message, () => notice("Disconnected", messageOf(why)));
      status = await lockStatus(machine);
    }
    if (!status.admitted) show("locked", () => lockedNotice(machine, status, retry));
  } catch (error) {
    if (!(error instanceof ChangedKey)) throw error;
    show("changed-key", () => changedKeyNotice(machine, retry));
  }
}

async function main(): Promise<never> {
  takeSecret();
  permitTerminalStyles();
  followTheme();
  const theme = button("◐", switchTheme, { class: "quiet", "aria-label": "Switch between light and dark" });
  const brand = el("h1", {}, el("img", { src: "/icon.svg", alt: "" }), "Airlock");
  document.body.append(el("header", { class: "row" }, brand, name, theme, actions), screen, toast);
  let wake = (): void => {};
  for (;;) {
    await connect(() => wake()).catch((error: unknown) => {
      const title = error instanceof SignedOut ? "Signed out" : "Disconnected";
      show(messageOf(error), () => notice(title, messageOf(error)));
    });
    await new Promise<void>((resolve) => {
      wake = resolve;
      setTimeout(resolve, RETRY_MILLISECONDS);
    });
  }
}

main().catch((error: unknown) =>
  fill(document.body, notice("The portal cannot run in this browser", messageOf(error))),
);
