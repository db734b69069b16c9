// The Preview tab: Markdown or a URL that an agent has left for the user. Opening the tab makes no request.

import MarkdownIt from "markdown-it";
import { button, type Child, CLICK_DELAY_MILLISECONDS, el, unloadAgentPages, withInlineCode } from "./dom";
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

/** URLs are truncated, because Markdown can reference one long URL many times and so multiply its size. */
const MAX_URL_LENGTH = 200;
/** The browser lays out the whole document at once, and the page is unresponsive until it finishes. */
const MAX_MARKDOWN_LENGTH = 150_000;

const STYLE = `
  body { font: 15px/1.55 system-ui, sans-serif; margin: 1rem 1.25rem;
    max-width: 50rem; overflow-wrap: anywhere }
  pre, code { font-family: ui-monospace, monospace; font-size: 13px; background: #8882; border-radius: 4px }
  pre { padding: .75rem; overflow: auto } pre code { background: none }
  table { border-collapse: collapse } th, td { border: 1px solid #8886; padding: .25rem .6rem }
  blockquote { margin-left: 0; padding-left: 1rem; border-left: 3px solid #8886 } small { opacity: .7 }`;

/** Returns a Markdown renderer that shows links and images as plain text, followed by their URL. */
function inertMarkdown(): (markdown: string) => string {
  const parser = new MarkdownIt({ html: false, linkify: false });
  const { rules } = parser.renderer;
  const annotation = (text: unknown): string => {
    const truncated = String(text).slice(0, MAX_URL_LENGTH);
    return `<small> (${parser.utils.escapeHtml(truncated)}${truncated === text ? "" : "…"})</small>`;
  };
  let linkUrl: unknown;
  rules.link_open = (tokens, index) => {
    linkUrl = tokens[index]?.attrGet("href");
    return "";
  };
  rules.link_close = () => annotation(linkUrl);
  rules.image = (tokens, index) =>
    annotation(`image: ${tokens[index]?.content} ${tokens[index]?.attrGet("src")}`);
  // The alignment of table cells would need an inline style, which the Content Security Policy forbids.
  rules.th_open = () => "<th>";
  rules.td_open = () => "<td>";
  return (markdown) => `<!doctype html>
    <meta http-equiv="content-security-policy" content="default-src 'none'; style-src 'nonce-${nonce}'">
    <style nonce="${nonce}">:root { color-scheme: ${isDark() ? "dark" : "light"} } ${STYLE}</style>
    ${parser.render(markdown)}`;
}

const rules = { createHTML: inertMarkdown() };
/** The Trusted Types policy, which is the only way for the page to turn a string into markup. */
const markup = typeof trustedTypes === "undefined" ? rules : trustedTypes.createPolicy("markdown", rules);

/** Shows the URL of an agent's page, which is loaded only when the user clicks. */
function pageOffer(url: string): Child[] {
  const load = (): void => {
    unloadAgentPages();
    const restrictions = { sandbox: "allow-scripts", referrerpolicy: "no-referrer", credentialless: "" };
    bar.after(el("iframe", { title: "The agent's page", class: "page", ...restrictions, src: url }));
  };
  const loadButton = button("Load", load, { disabled: "" });
  setTimeout(() => loadButton.removeAttribute("disabled"), CLICK_DELAY_MILLISECONDS);
  const bar = el(
    "div",
    { class: "offer" },
    el(
      "p",
      {},
      "The agent offers this page. " +
        "Loading it sends a request from your browser, which is outside the sandbox.",
    ),
    el("code", {}, url),
    loadButton,
  );
  return [bar];
}

export function previewView({ markdown, url }: Preview): Child[] {
  if (url !== undefined) return pageOffer(url);
  if (markdown === undefined) {
    const advice =
      "Nothing to show. " +
      "An agent can write Markdown, or a page's address, to `.airlock-preview` in its workspace.";
    return [el("p", { class: "empty" }, ...withInlineCode(advice))];
  }
  const frame = el("iframe", { title: "The agent's notes", sandbox: "", referrerpolicy: "no-referrer" });
  frame.srcdoc = markup.createHTML(markdown.slice(0, MAX_MARKDOWN_LENGTH));
  return [
    markdown.length > MAX_MARKDOWN_LENGTH && el("p", { class: "offer" }, "Only its start is shown."),
    frame,
  ];
}
