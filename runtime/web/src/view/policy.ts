// What a session is allowed now.

import type { Card, PathRule, Policy, Reach } from "../channel/messages";
import { type Child, el, visible } from "./dom";

const ACCESS = { Writable: "Writable", ReadOnly: "Read-only", Hidden: "Hidden", Private: "Its own copy" };
const MODES: Record<string, string> = {
  enforce: "refused",
  observe: "allowed, and logged",
  ask: "wait for you",
};

function words(items: string[]): Child[] {
  return items.map((item) => el("code", {}, visible(item)));
}

function patterns(items: string[][]): Child[] {
  return words(items.map((pattern) => pattern.join(" ") || "(no arguments)"));
}

/** A row with nothing in it is left out. */
function rows(entries: [string, Child[]][]): HTMLElement {
  const filled = entries.filter(([, content]) => content.length > 0);
  return el("dl", {}, ...filled.flatMap(([name, content]) => [el("dt", {}, name), el("dd", {}, ...content)]));
}

function reach(network: Reach): [string, Child[]][] {
  return [
    ["Hosts", network.hosts.length > 0 ? words(network.hosts) : ["none"]],
    ["Allowed by hand", words(network.allowed_by_hand)],
    ["Denied by hand", words(network.denied_by_hand)],
    ["Other hosts", [MODES[network.mode]]],
    ["Only ports", words(network.ports)],
    ["Local ports", words(network.local_ports)],
    ["Published", words(network.published)],
    ["Routes", words(network.routes.map(([host, secrets]) => [host, ...secrets].join(" + ")))],
  ];
}

function paths(rules: PathRule[]): HTMLElement {
  const path = ({ path, source, exists }: PathRule): Child =>
    el(
      "div",
      {},
      ...words([path]),
      el("small", {}, source !== "built-in" && visible(source), !exists && " (absent)"),
    );
  return rows(
    Object.entries(ACCESS).map(([access, name]) => [
      name,
      rules.filter((rule) => rule.access === access).map(path),
    ]),
  );
}

export function policyView(card: Card, policy: Policy): Child[] {
  if (card.backend === "outer-boundary") {
    return [el("p", { class: "error" }, "This session has no sandbox. It can reach all that you can.")];
  }
  const isIdle = (rule: PathRule): boolean => !rule.exists && rule.source === "built-in";
  const limits = Object.entries(policy.resources).filter(([, limit]) => limit !== null);
  const tools = Object.entries(policy.tools).flatMap(([name, tool]) => [
    el("h3", {}, `Tool: ${visible(name)}`),
    rows([
      ["Secrets", words(tool.secrets)],
      [
        "Arguments",
        tool.allow === null ? ["any"] : tool.allow.length > 0 ? patterns(tool.allow) : ["none are allowed"],
      ],
      ["Never", patterns(tool.deny)],
      ...reach(tool.network),
    ]),
  ]);
  return [
    policy.is_revoked &&
      el("p", { class: "error" }, "It is revoked, so its network, tools and secrets are cut."),
    el("h3", {}, "Sandbox"),
    rows([
      ["Backend", words([card.backend])],
      ["Not enforced", card.gaps.map((gap) => el("div", {}, visible(gap)))],
      ["Limits", words(limits.map(([name, limit]) => `${name} ${limit}`))],
      ["Variables", words(policy.env)],
    ]),
    ...(policy.is_revoked ? [] : [el("h3", {}, "Network"), rows(reach(policy.network)), ...tools]),
    el("h3", {}, "Files"),
    paths(policy.fs.filter((rule) => !isIdle(rule))),
    el(
      "details",
      {},
      el("summary", {}, "Built-in rules for paths that were absent"),
      paths(policy.fs.filter(isIdle)),
    ),
  ];
}
