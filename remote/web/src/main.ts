// The entry point. In a loop, it connects to the machine or queries the roost, and shows the resulting screen.

import { Channel } from "./channel/channel";
import { ChangedKeyError } from "./channel/keys";
import type { DaemonMessage } from "./channel/messages";
import { lockStatus } from "./channel/passkeys";
import {
  type Directory,
  findMachine,
  isAtRoost,
  type Machine,
  requestJson,
  SignedOutError,
  signOut,
  storeSignInSecret,
} from "./channel/server";
import { Dashboard } from "./view/dashboard";
import { button, el, escapeInvisible, fill, messageOf, notice, toast } from "./view/dom";
import { type Consent, consentNotice, DirectoryView, deviceNotice, signInNotice } from "./view/roost";
import { approvalNotice, changedKeyNotice, lockedNotice, showSecurity } from "./view/security";
import { allowTerminalStyles, followSystemTheme, switchTheme } from "./view/styling";

const RETRY_MILLISECONDS = 2000;

const headerName = el("span", { class: "grow machine" });
const headerButtons = el("div", { class: "row" });
let screen: HTMLElement = el("main");
let screenKind = "";
let directoryView: DirectoryView | undefined;

/** Replaces the screen. A screen of the same kind is kept, so that it does not lose what the user has typed. */
function show(kind: string, build: () => HTMLElement, ...buttons: HTMLElement[]): void {
  if (kind === screenKind) return;
  const next = build();
  for (const dialog of document.querySelectorAll("dialog")) dialog.close();
  screen.replaceWith(next);
  fill(headerButtons, ...buttons);
  screen = next;
  screenKind = kind;
}

function securityButton(machine: Machine): HTMLElement {
  return button("Security", () => showSecurity(machine), { class: "quiet" });
}

function showDashboard(machine: Machine, control: Channel): Dashboard {
  const dashboard = new Dashboard(machine, control);
  const newSession = button("New session", () => dashboard.startSession(), { class: "primary" });
  show("dashboard", () => dashboard.element, securityButton(machine), newSession);
  return dashboard;
}

/** Shows the dashboard from the daemon's first message until the channel ends. Returns why the channel ended. */
async function runDashboard(machine: Machine): Promise<Error> {
  let dashboard: Dashboard | undefined;
  const onMessage = (message: DaemonMessage): void => {
    dashboard ??= showDashboard(machine, control);
    dashboard.handleMessage(message);
  };
  const control = await Channel.open(machine, { purpose: "control" }, { onMessage });
  const reason = await control.ended;
  dashboard?.dispose();
  return reason;
}

async function connectToMachine(retry: () => void): Promise<void> {
  const machine = await findMachine();
  fill(headerName, escapeInvisible(machine.name));
  try {
    let status = await lockStatus(machine);
    const agentKey = new URLSearchParams(location.search).get("approve");
    if (agentKey) return show("approval", () => approvalNotice(machine, status, agentKey));
    if (machine.wing?.hosted_relay === "deny") {
      const text =
        "This wing has `hosted_relay: deny`, so no session passes through the roost. " +
        "Use `airlock mcp connect`.";
      return show("no-relay", () => notice("Direct connections only", text), securityButton(machine));
    }
    if (status.admitted) {
      const reason = await runDashboard(machine);
      show(reason.message, () => notice("Disconnected", messageOf(reason)));
      status = await lockStatus(machine);
    }
    if (!status.admitted) show("locked", () => lockedNotice(machine, status, retry));
  } catch (error) {
    if (!(error instanceof ChangedKeyError)) throw error;
    show("changed-key", () => changedKeyNotice(machine, retry));
  }
}

async function showRoostPage(retry: () => void): Promise<void> {
  if (location.pathname.startsWith("/wing/")) return connectToMachine(retry);
  const directory = await requestJson<Directory>("GET", "/api/wings");
  fill(headerName, directory.user);
  if (location.pathname === "/device") return show("device", () => deviceNotice(directory.user));
  if (location.pathname === "/oauth/authorize") {
    const consent = await requestJson<Consent>("GET", `/api/consent${location.search}`);
    return show("consent", () => consentNotice(consent));
  }
  directoryView ??= new DirectoryView();
  directoryView.update(directory);
  const { element } = directoryView;
  const signOutButton = button("Sign out", () => signOut().then(retry), { class: "quiet" });
  show("directory", () => element, signOutButton);
}

/** Shows the page that the URL names, or the roost's sign-in screen. `retry` makes the main loop run again at once. */
async function showPage(retry: () => void): Promise<void> {
  if (!isAtRoost()) return connectToMachine(retry);
  try {
    await showRoostPage(retry);
  } catch (error) {
    if (!(error instanceof SignedOutError)) throw error;
    const providers = await requestJson<string[]>("GET", "/auth/providers");
    fill(headerName);
    show("sign-in", () => signInNotice(providers));
  }
}

function showError(error: unknown): void {
  const title = error instanceof SignedOutError ? "Signed out" : "Disconnected";
  show(messageOf(error), () => notice(title, messageOf(error)));
}

function header(): HTMLElement {
  const productName = isAtRoost() ? el("a", { href: "/" }, "Airlock") : "Airlock";
  const brand = el("h1", {}, el("img", { src: "/icon.svg", alt: "" }), productName);
  const theme = button("◐", switchTheme, { class: "quiet", "aria-label": "Switch between light and dark" });
  return el("header", { class: "row" }, brand, headerName, theme, headerButtons);
}

async function main(): Promise<never> {
  storeSignInSecret();
  allowTerminalStyles();
  followSystemTheme();
  document.body.append(header(), screen, toast);
  let endPause = (): void => {};
  for (;;) {
    await showPage(() => endPause()).catch(showError);
    await new Promise<void>((resolve) => {
      endPause = resolve;
      setTimeout(resolve, RETRY_MILLISECONDS);
    });
  }
}

main().catch((error: unknown) =>
  fill(document.body, notice("The portal cannot run in this browser", messageOf(error))),
);
