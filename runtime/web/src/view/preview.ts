// What an agent has left to be shown. Looking at it makes no request.

import MarkdownIt from "markdown-it";
import { button, type Child, el, prose, SETTLE_MILLISECONDS, unloadPages } from "./dom";
import { isDark, nonce } from "./styling";

export interface Preview {
  markdown?: string;
  url?: string;
}

declare const trustedTypes:
  | {
      createPolicy(
        name: string,
        rules: { createHTML(text: string): string },
      ): { createHTML(text: string): string };
    }
  | undefined;

/** One address can be referred to many times. */
const LONGEST_ADDRESS = 200;
/** The browser lays out all of it at once, and meanwhile the page answers to nothing. */
const LONGEST_MARKDOWN = 150_000;

const STYLE = `
  body { font: 15px/1.55 system-ui, sans-serif; margin: 1rem 1.25rem; max-width: 50rem; overflow-wrap: anywhere }
  pre, code { font-family: ui-monospace, monospace; font-size: 13px; background: #8882; border-radius: 4px }
  pre { padding: .75rem; overflow: auto } pre code { background: none }
  table { border-collapse: collapse } th, td { border: 1px solid #8886; padding: .25rem .6rem }
  blockquote { margin-left: 0; padding-left: 1rem; border-left: 3px solid #8886 } small { opacity: .7 }`;

/** Links and images become their words, followed by their address. */
function inertMarkdown(): (markdown: string) => string {
  const parser = new MarkdownIt({ html: false, linkify: false });
  const { rules } = parser.renderer;
  const aside = (text: unknown): string => {
    const shown = String(text).slice(0, LONGEST_ADDRESS);
    return `<small> (${parser.utils.escapeHtml(shown)}${shown === text ? "" : "…"})</small>`;
  };
  let address: unknown;
  rules.link_open = (tokens, index) => {
    address = tokens[index]?.attrGet("href");
    return "";
  };
  rules.link_close = () => aside(address);
  rules.image = (tokens, index) => aside(`image: ${tokens[index]?.content} ${tokens[index]?.attrGet("src")}`);
  // Their alignment would be an inline style.
  rules.th_open = () => "<th>";
  rules.td_open = () => "<td>";
  return (markdown) => `<!doctype html>
    <meta http-equiv="content-security-policy" content="default-src 'none'; style-src 'nonce-${nonce}'">
    <style nonce="${nonce}">:root { color-scheme: ${isDark() ? "dark" : "light"} } ${STYLE}</style>
    ${parser.render(markdown)}`;
}

const rules = { createHTML: inertMarkdown() };
/** The only way in which the page may turn a string into markup. */
const markup = typeof trustedTypes === "undefined" ? rules : trustedTypes.createPolicy("markdown", rules);

function offer(url: string): Child[] {
  const load = (): void => {
    unloadPages();
    const limits = { sandbox: "allow-scripts", referrerpolicy: "no-referrer", credentialless: "" };
    bar.after(el("iframe", { title: "The agent's page", class: "page", ...limits, src: url }));
  };
  const choice = button("Load", load, { disabled: "" });
  setTimeout(() => choice.removeAttribute("disabled"), SETTLE_MILLISECONDS);
  const bar = el(
    "div",
    { class: "offer" },
    el(
      "p",
      {},
      "The agent offers this page. Loading it sends a request from your browser, which is outside the sandbox.",
    ),
    el("code", {}, url),
    choice,
  );
  return [bar];
}

export function previewView({ markdown, url }: Preview): Child[] {
  if (url !== undefined) return offer(url);
  if (markdown === undefined) {
    const advice =
      "Nothing to show. An agent can write Markdown, or a page's address, to `.airlock-preview` in its workspace.";
    return [el("p", { class: "empty" }, ...prose(advice))];
  }
  const frame = el("iframe", { title: "The agent's notes", sandbox: "", referrerpolicy: "no-referrer" });
  frame.srcdoc = markup.createHTML(markdown.slice(0, LONGEST_MARKDOWN));
  return [
    markdown.length > LONGEST_MARKDOWN && el("p", { class: "offer" }, "Only its start is shown."),
    frame,
  ];
}
