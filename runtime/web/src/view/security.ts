// The machine's fingerprint and its passkeys, and the screens that stand in for the page while it is shut out.

import { type Machine, signOut } from "../channel/carrier";
import { pinAnew, pinned } from "../channel/keys";
import type { LockStatus } from "../channel/messages";
import { endSignIn, lockStatus, register, signIn } from "../channel/passkeys";
import { button, type Child, dialog, el, field, fill, form, input, prose, visible } from "./dom";

export function words(text: string): HTMLElement {
  return el("p", {}, ...prose(text));
}

export function notice(title: string, text: string, ...more: Child[]): HTMLElement {
  return el("main", { class: "notice" }, el("div", {}, el("h2", {}, title), words(text), ...more));
}

function passkeys(machine: Machine, status: LockStatus): HTMLElement {
  const [list, email] = [el("ul", { class: "passkeys" }), input({ type: "email", required: "" })];
  /** The command is given only for the key just added. Any other that waits may be a stranger's. */
  const show = ({ passkeys }: LockStatus, added?: string): void => {
    const row = ({ fingerprint, pinned }: LockStatus["passkeys"][number]): string =>
      fingerprint === added
        ? `Yours counts once you run \`airlock wing allow --key ${fingerprint}\` on the machine.`
        : `\`${fingerprint}\` is ${pinned ? "pinned" : "not pinned"}.`;
    fill(list, ...passkeys.map((passkey) => el("li", {}, ...prose(row(passkey)))));
  };
  const add = async (): Promise<void> => {
    const { fingerprint } = await register(machine, email.value);
    show(await lockStatus(machine), fingerprint);
  };
  show(status);
  return el("div", {}, list, form("Add a passkey", add, !machine.wing && field("Your email address", email)));
}

export async function showSecurity(machine: Machine): Promise<void> {
  const status = await lockStatus(machine);
  const asking = dialog(
    "Security",
    el("h3", {}, "This machine's key"),
    el("code", { class: "fingerprint" }, await pinned(machine.route)),
    words("`airlock pair` on the machine must print the same."),
    el("h3", {}, "Passkeys"),
    words(
      status.locked
        ? "The machine is locked."
        : "The machine is not locked. With a pinned passkey, `airlock wing lock` locks it.",
    ),
    passkeys(machine, status),
    el("h3", {}, "This browser"),
    button("Sign out", () =>
      endSignIn(machine)
        .then(signOut)
        .then(() => asking.close()),
    ),
  );
}

/** `retry` connects again. */
export function lockedNotice(machine: Machine, status: LockStatus, retry: () => void): HTMLElement {
  return notice(
    "Locked",
    "This machine asks for a passkey.",
    form("Sign in with a passkey", () => signIn(machine).then(retry)),
    el("details", {}, el("summary", {}, "This device has none"), passkeys(machine, status)),
  );
}

export function approvalNotice(machine: Machine, status: LockStatus, key: string): HTMLElement {
  const approve = async (): Promise<void> => {
    await signIn(machine, key);
    fill(asking, el("p", { class: "good", role: "status" }, "Approved. Have your agent try again."));
  };
  const asking = el(
    "div",
    {},
    form("Approve with a passkey", approve),
    el("details", {}, el("summary", {}, "This device has none"), passkeys(machine, status)),
  );
  return notice(
    `Let an agent use ${machine.name}?`,
    "Go on only if your own agent has just given you this link. The client with this key will act as you:",
    el("p", {}, el("code", { class: "fingerprint" }, visible(key))),
    asking,
  );
}

/** The new key's fingerprint is not shown, so that it has to come from the machine itself. */
export function changedKeyNotice(machine: Machine, retry: () => void): HTMLElement {
  const typed = input({ required: "" });
  return notice(
    "The machine's key has changed",
    "Something else may be answering in its place, so nothing was sent to it. If you replaced the key yourself, run `airlock pair` on the machine, and enter what it prints.",
    form("Pin this key", () => pinAnew(machine.route, typed.value).then(retry), field("Fingerprint", typed)),
  );
}
