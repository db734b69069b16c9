// Connects to the machine or asks the roost, shows whatever screen that leads to, and does so again.

import {
  ask,
  type Directory,
  findMachine,
  isAtRoost,
  type Machine,
  SignedOut,
  signOut,
  takeSecret,
} from "./channel/carrier";
import { Channel } from "./channel/channel";
import { ChangedKey } from "./channel/keys";
import type { News } from "./channel/messages";
import { lockStatus } from "./channel/passkeys";
import { Dashboard } from "./view/dashboard";
import { button, el, fill, messageOf, toast, visible } from "./view/dom";
import { type Consent, consentNotice, DirectoryView, deviceNotice, signInNotice } from "./view/roost";
import { approvalNotice, changedKeyNotice, lockedNotice, notice, showSecurity } from "./view/security";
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

function securityButton(machine: Machine): HTMLElement {
  return button("Security", () => showSecurity(machine), { class: "quiet" });
}

/** Returns why the connection has ended. */
async function attend(machine: Machine): Promise<Error> {
  let dashboard: Dashboard | undefined;
  const news = (news: News): void => {
    if (!dashboard) {
      const made = new Dashboard(machine, control);
      show(
        "dashboard",
        () => made.element,
        securityButton(machine),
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
    const agentKey = new URLSearchParams(location.search).get("approve");
    if (agentKey) return show("approval", () => approvalNotice(machine, status, agentKey));
    if (machine.wing?.hosted_relay === "deny") {
      const why =
        "This wing has `hosted_relay: deny`, so no session passes through the roost. Use `airlock mcp connect`.";
      return show("no-relay", () => notice("Direct connections only", why), securityButton(machine));
    }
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

let directory: DirectoryView | undefined;

async function visitRoost(retry: () => void): Promise<void> {
  if (location.pathname.startsWith("/wing/")) return connect(retry);
  const listed = await ask<Directory>("GET", "/api/wings");
  fill(name, listed.user);
  if (location.pathname === "/device") return show("device", () => deviceNotice(listed.user));
  if (location.pathname === "/oauth/authorize") {
    const consent = await ask<Consent>("GET", `/api/consent${location.search}`);
    return show("consent", () => consentNotice(consent));
  }
  const view = directory ?? new DirectoryView();
  directory = view;
  view.update(listed);
  show(
    "directory",
    () => view.element,
    button("Sign out", () => signOut().then(retry), { class: "quiet" }),
  );
}

async function offerSignIn(error: unknown): Promise<void> {
  if (!(error instanceof SignedOut && isAtRoost())) throw error;
  const providers = await ask<string[]>("GET", "/auth/providers");
  fill(name);
  show("sign-in", () => signInNotice(providers));
}

async function main(): Promise<never> {
  takeSecret();
  permitTerminalStyles();
  followTheme();
  const theme = button("◐", switchTheme, { class: "quiet", "aria-label": "Switch between light and dark" });
  const brand = el(
    "h1",
    {},
    el("img", { src: "/icon.svg", alt: "" }),
    isAtRoost() ? el("a", { href: "/" }, "Airlock") : "Airlock",
  );
  document.body.append(el("header", { class: "row" }, brand, name, theme, actions), screen, toast);
  let wake = (): void => {};
  for (;;) {
    await (isAtRoost() ? visitRoost : connect)(() => wake())
      .catch(offerSignIn)
      .catch((error: unknown) => {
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
