// The harness of the portal's browser tests. Each script runs as the test's user, in that user's workspace.

import assert from "node:assert/strict";
import { execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import { writeFileSync } from "node:fs";
import { createServer } from "node:http";
import { createInterface } from "node:readline";
import { setTimeout as sleep } from "node:timers/promises";
import { chromium } from "playwright-core";

/** The timeout of each wait, in milliseconds. Only a failing test reaches it. */
export const TIMEOUT = 60_000;
export const DESKTOP = { viewport: { width: 1440, height: 860 } };
export const PHONE = { viewport: { width: 390, height: 780 }, isMobile: true, hasTouch: true };

/** Runs a shell script, and returns its output. Throws if the script fails. */
export const sh = (script) =>
  execFileSync("sh", ["-ec", script], { encoding: "utf8", stdio: "pipe", timeout: TIMEOUT }).trim();
export const json = (command) => JSON.parse(sh(`airlock ${command} --json`));

/** Asserts that a script fails, and that its standard error matches the regular expression `cause`. */
export const failsWith = (script, cause) => assert.throws(() => sh(script), { stderr: cause });

/** The audit records of the event `name`. */
export function events(name) {
  const records = sh("airlock daemon logs --json").split("\n");
  return records.map((line) => JSON.parse(line)).filter(({ event }) => event === name);
}

export async function waitUntil(description, condition) {
  const deadline = Date.now() + TIMEOUT;
  while (!(await condition())) {
    assert(Date.now() < deadline, `timed out waiting until ${description}`);
    await sleep(25);
  }
}

/** Returns a function that resolves to the next line that the command `name` prints on `stream`. */
export function lineReader(name, stream) {
  const lines = createInterface(stream)[Symbol.asyncIterator]();
  return async () => {
    const { value } = await Promise.race([lines.next(), sleep(TIMEOUT, {}, { ref: false })]);
    return value ?? assert.fail(`${name} ended, or printed no line in time`);
  };
}

/** An HTTP server on loopback that responds with `page`. It records its `requests` and counts its `connections`. */
export async function recordingServer(page = "hello") {
  const server = createServer((request, response) => {
    server.requests.push(request);
    response.writeHead(200, { "content-type": "text/html" }).end(page);
  });
  Object.assign(server, { requests: [], connections: 0 }).on("connection", () => server.connections++);
  await once(server.listen(0, "127.0.0.1"), "listening");
  return Object.assign(server, { port: server.address().port });
}

export const terminalShows = (page, text) => page.locator(".xterm-rows", { hasText: text }).waitFor();
export const press = (page, name) => page.getByRole("button", { name, exact: true }).last().click();

export async function type(page, line) {
  await page.keyboard.insertText(line);
  await page.keyboard.press("Enter");
}

export async function screenshot(page, name) {
  if (process.env.SCREENSHOTS) await page.screenshot({ path: `${process.env.SCREENSHOTS}/${name}.png` });
}

/** Adds a virtual WebAuthn authenticator to a page, and returns a function that lists its credentials. */
export async function addAuthenticator(page) {
  const devtools = await page.context().newCDPSession(page);
  await devtools.send("WebAuthn.enable");
  const options = {
    protocol: "ctap2",
    transport: "internal",
    hasUserVerification: true,
    isUserVerified: true,
  };
  const { authenticatorId } = await devtools.send("WebAuthn.addVirtualAuthenticator", { options });
  return async () => (await devtools.send("WebAuthn.getCredentials", { authenticatorId })).credentials;
}

/** Chromium's own interface, and the processes that it starts in advance. They take much of a test's processor time. */
const UNUSED_FEATURES = [
  "InitialWebUI",
  "PreloadTopChromeWebUI",
  "SpareRendererForSitePerProcess",
  "WebUIOmniboxAimPopup",
  "WebUIOmniboxPopup",
  "WebUIReloadButton",
];

/** Writes a script that runs `browser` without those features. A second flag would replace Playwright's own list. */
function withoutUnusedFeatures(browser, path) {
  const script = `#!/bin/sh
    for flag; do
      case $flag in --disable-features=*) flag="$flag,${UNUSED_FEATURES.join(",")}" ;; esac
      shift; set -- "$@" "$flag"
    done
    exec '${browser}' "$@"`;
  writeFileSync(path, script, { mode: 0o755 });
  return path;
}

/** Starts a browser, and returns its page. Script errors and content policy violations are added to `pageErrors`. */
export async function launchBrowser(profile, options, pageErrors) {
  const executablePath = withoutUnusedFeatures(options.executablePath, `${profile}.sh`);
  const context = await chromium.launchPersistentContext(profile, { ...options, executablePath });
  context.setDefaultTimeout(TIMEOUT);
  context.on("weberror", (event) => pageErrors.push(event.error()));
  context.on(
    "console",
    (line) => /Content Security Policy|Trusted/.test(line.text()) && pageErrors.push(line.text()),
  );
  await context.addInitScript({ path: new URL("page-api.bundle.js", import.meta.url).pathname });
  return Object.assign(context.pages()[0], { profile });
}

/** Runs `test` with a portal. A script error or a content policy violation in any page fails the test. */
export async function withPortal(test) {
  const serve = spawn("airlock", ["serve", "--local", "--https"], { stdio: ["ignore", "pipe", "inherit"] });
  const nextLink = lineReader("airlock serve", serve.stdout);
  const [browsers, pageErrors] = [[], []];
  /** Starts another browser, signs it in with the portal's next link, and returns its page. */
  const browser = async (options = DESKTOP) => {
    const link = await nextLink();
    const profile = `${process.env.HOME}/profile-${browsers.length}`;
    const page = await launchBrowser(
      profile,
      { executablePath: sh("command -v chromium"), ...options },
      pageErrors,
    );
    browsers.push(page.context());
    await page.goto(link);
    return page;
  };
  let status = 1;
  try {
    await test(browser);
    assert.deepEqual(pageErrors, []);
    console.log("passed");
    status = 0;
  } catch (error) {
    console.error(error, pageErrors);
    for (const page of browsers.flatMap((context) => context.pages()))
      console.error(await page.innerText("body"));
  } finally {
    await Promise.all(browsers.map((context) => context.close()));
    serve.kill();
    process.exit(status);
  }
}
