// What each test of the portal is built from. It runs as the test's user, in that user's workspace.

import assert from "node:assert/strict";
import { execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import { createServer } from "node:http";
import { createInterface } from "node:readline";
import { setTimeout as sleep } from "node:timers/promises";
import { chromium } from "playwright-core";

const PATIENCE = 60_000;
export const DESKTOP = { viewport: { width: 1440, height: 860 } };
export const PHONE = { viewport: { width: 390, height: 780 }, isMobile: true, hasTouch: true };

export const sh = (script) => execFileSync("sh", ["-ec", script], { encoding: "utf8", stdio: "pipe" }).trim();
export const json = (command) => JSON.parse(sh(`airlock ${command} --json`));
export const fails = (script, saying) => assert.throws(() => sh(script), saying);

export function events(name) {
  const records = sh("airlock daemon logs --json").split("\n");
  return records.map((line) => JSON.parse(line)).filter(({ event }) => event === name);
}

export async function until(what, holds) {
  for (const start = Date.now(); !(await holds()); await sleep(25)) {
    assert(Date.now() - start < PATIENCE, `gave up waiting until ${what}`);
  }
}

/** A server on loopback that answers everything with `page`, and notes what it was asked. */
export async function witness(page = "hello") {
  const server = createServer((request, response) => {
    server.requests.push(request);
    response.writeHead(200, { "content-type": "text/html" }).end(page);
  });
  Object.assign(server, { requests: [], connected: 0 }).on("connection", () => server.connected++);
  await once(server.listen(0, "127.0.0.1"), "listening");
  return Object.assign(server, { port: server.address().port });
}

export const shows = (page, text) => page.locator(".xterm-rows", { hasText: text }).waitFor();
export const press = (page, name) => page.getByRole("button", { name, exact: true }).last().click();

export async function type(page, line) {
  await page.keyboard.insertText(line);
  await page.keyboard.press("Enter");
}

export async function screenshot(page, name) {
  if (process.env.SCREENSHOTS) await page.screenshot({ path: `${process.env.SCREENSHOTS}/${name}.png` });
}

/** Gives a page an authenticator, and returns what lists its keys. */
export async function authenticator(page) {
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

/** A browser's one page. Errors in it, and breaches of its content policy, go to `faults`. */
export async function launch(profile, options, faults) {
  const context = await chromium.launchPersistentContext(profile, options);
  context.setDefaultTimeout(PATIENCE);
  context.on("weberror", (fault) => faults.push(fault.error()));
  context.on(
    "console",
    (line) => /Content Security Policy|Trusted/.test(line.text()) && faults.push(line.text()),
  );
  await context.addInitScript({ path: new URL("page-api.bundle.js", import.meta.url).pathname });
  return Object.assign(context.pages()[0], { profile });
}

/** Runs `test` with a portal. Any error in a page fails it, and so does a breach of the page's content policy. */
export async function withPortal(test) {
  const serve = spawn("airlock", ["serve", "--local", "--https"], { stdio: ["ignore", "pipe", "inherit"] });
  const links = createInterface(serve.stdout)[Symbol.asyncIterator]();
  const [browsers, faults] = [[], []];
  /** A browser of its own, which has used the next link. */
  const browser = async (options = DESKTOP) => {
    const { value: link } = await links.next();
    const profile = `${process.env.HOME}/profile-${browsers.length}`;
    const page = await launch(profile, { executablePath: sh("command -v chromium"), ...options }, faults);
    browsers.push(page.context());
    await page.goto(link);
    return page;
  };
  let status = 1;
  try {
    await test(browser);
    assert.deepEqual(faults, []);
    console.log("passed");
    status = 0;
  } catch (error) {
    console.error(error, faults);
    for (const page of browsers.flatMap((context) => context.pages()))
      console.error(await page.innerText("body"));
  } finally {
    await Promise.all(browsers.map((context) => context.close()));
    serve.kill();
    process.exit(status);
  }
}
