// The roost's own screens: signing in, the directory, and admitting a device or an MCP client.

import { ask, type Directory, type Wing } from "../channel/carrier";
import { arrange, button, el, field, fill, form, input, SETTLE_MILLISECONDS, visible } from "./dom";
import { notice, words } from "./security";

export interface Consent {
  name: string;
  destination: string;
  user: string;
}

export function signInNotice(providers: string[]): HTMLElement {
  if (providers.length === 0) {
    return notice(
      "Signed out",
      "Open the link that `airlock roost start` printed last. Each link works once.",
    );
  }
  const next = new URLSearchParams({ next: location.pathname + location.search });
  const choice = (provider: string): HTMLElement =>
    button(
      provider === "github" ? "Sign in with GitHub" : "Sign in",
      () => location.assign(`/auth/start/${provider}?${next}`),
      {
        class: "primary",
      },
    );
  return notice(
    "Welcome",
    "Sign in to reach your machines.",
    el("div", { class: "row wrap" }, ...providers.map(choice)),
  );
}

function card({ name, online, owner, org, role, hosted_relay }: Wing): HTMLElement {
  const badge = (text: string, tone = ""): HTMLElement => el("span", { class: `badge ${tone}` }, text);
  return el(
    "a",
    { class: "card", href: `/wing/${encodeURIComponent(name)}` },
    el(
      "div",
      { class: "row" },
      el("strong", { class: "grow" }, name),
      online ? badge("online", "good") : badge("offline"),
    ),
    el("p", { class: "line" }, org ? `${org}, enrolled by ${owner}` : (owner ?? "The roost's own")),
    el(
      "div",
      { class: "row wrap" },
      badge(role === "owner" ? "owner" : "member"),
      hosted_relay === "allow" ? badge("relay allowed") : badge("relay denied", "warn"),
    ),
  );
}

export class DirectoryView {
  /** By all that they show. */
  #cards = new Map<string, HTMLElement>();
  #list = el("div", { class: "cards" });
  #help = words(
    `To add a machine, run \`airlock login ${location.origin}\` there, and then \`airlock wing enroll\`.`,
  );
  readonly element = el("main", { class: "directory" }, el("h2", {}, "Wings"), this.#list, this.#help);

  update({ wings }: Directory): void {
    const entry = (wing: Wing): [string, HTMLElement] => {
      const shown = JSON.stringify(wing);
      return [shown, this.#cards.get(shown) ?? card(wing)];
    };
    this.#cards = new Map(wings.map(entry));
    arrange(this.#list, [...this.#cards.values()]);
  }
}

export function deviceNotice(user: string): HTMLElement {
  const code = input({ required: "", placeholder: "XXXXX-XXXXX" });
  const approve = async (): Promise<void> => {
    const label = await ask<string>("POST", "/api/device", { user_code: code.value });
    fill(
      asking,
      el("p", { class: "good", role: "status" }, `${visible(label)} is logged in. You can close this page.`),
    );
  };
  const asking = el("div", {}, form("Log it in", approve, field("Code", code)));
  return notice(
    "Log a device in",
    `Enter the code that \`airlock login\` shows in your own terminal, and none that you were sent. That device will act as ${user}.`,
    asking,
  );
}

export function consentNotice({ name, destination, user }: Consent): HTMLElement {
  // Another site can open this page, and must not be able to slide the button under a click.
  let since = performance.now();
  addEventListener("focus", () => {
    since = performance.now();
  });
  const allow = async (): Promise<void> => {
    if (performance.now() - since < SETTLE_MILLISECONDS) throw new Error("Read this first, and press again.");
    location.assign(await ask<string>("POST", `/api/consent${location.search}`));
  };
  return notice(
    "Admit an MCP client?",
    `It will start and steer sessions on your wings as ${user}, and the roost will see what it sends and reads. Go on only if you have just added this roost to your agent.`,
    el(
      "p",
      {},
      "It calls itself ",
      el("code", {}, visible(name) || "nothing"),
      ", and its token goes to ",
      el("code", {}, destination),
      ".",
    ),
    el(
      "div",
      { class: "row" },
      button("Admit it", allow, { class: "primary" }),
      button("Refuse", () => location.assign("/")),
    ),
  );
}
