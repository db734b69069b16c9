// MCP over HTTP, with the official client's OAuth, and the requests that the roost rejects.

import assert from "node:assert/strict";
import { createHash } from "node:crypto";
import { StreamableHTTPClientTransport, UnauthorizedError } from "@modelcontextprotocol/client";
import { press, screenshot, waitUntil } from "../../portal/scripts/harness.mjs";
import { ANN, BOB, connectMcp, Machine, ROOST, Roost, signIn, withNetwork } from "./harness.mjs";

const CALLBACK = "http://localhost:7777/back";

await withNetwork(async () => {
  const roost = await new Roost().restart();
  const alpha = new Machine("alpha");
  const page = await signIn(await alpha.browser(), ANN);
  await alpha.enrol(page);
  await page.context().route(`${CALLBACK}?*`, (route) => route.fulfill({ body: "back at the client" }));
  const consent = async () => {
    await page.getByText("its token goes to http://localhost:7777").waitFor();
    await waitUntil("the consent button accepts a click", async () => {
      await page
        .getByRole("button", { name: "Admit it" })
        .click({ timeout: 500 })
        .catch((error) => assert.equal(error.name, "TimeoutError"));
      return page.url().startsWith(CALLBACK);
    });
    return new URL(page.url()).searchParams;
  };

  const stored = {};
  const authProvider = {
    redirectUrl: CALLBACK,
    clientMetadata: { client_name: "An agent", redirect_uris: [CALLBACK] },
    redirectToAuthorization: (url) => Object.assign(stored, { url }),
  };
  for (const part of ["ClientInformation", "Tokens", "CodeVerifier", "DiscoveryState"]) {
    authProvider[`save${part}`] = (value) => Object.assign(stored, { [part]: value });
    authProvider[part[0].toLowerCase() + part.slice(1)] = () => stored[part];
  }
  const transport = () => new StreamableHTTPClientTransport(new URL(`${ROOST}/mcp`), { authProvider });
  const first = transport();
  await assert.rejects(connectMcp(first), UnauthorizedError);
  await page.context().clearCookies();
  await page.goto(stored.url.href);
  await press(page, "Sign in");
  await page.getByLabel("Name").fill(ANN);
  await press(page, "Continue");
  await page.getByText("An agent", { exact: true }).waitFor();
  await screenshot(page, "consent");
  await first.finishAuth(await consent());

  // Over HTTP the roost sees the content. The bounds are shared with the user's direct connections.
  const [mcp, wing, cwd] = [await connectMcp(transport()), "alpha", `${alpha.home}/project`];
  assert.equal(await mcp.run(wing, "echo seen-$((6 * 7))", { cwd }), "seen-42");
  assert(roost.hasSeen("seen-42"));

  // A malformed request gets an error with its id, over HTTP and from `mcp connect`.
  const ping = (text) => `{"method":"ping","params":{"text":"${text}"},"jsonrpc":"2.0","id":7}`;
  const post = async (body) => {
    const headers = {
      authorization: `Bearer ${stored.Tokens.access_token}`,
      accept: "application/json, text/event-stream",
      "content-type": "application/json",
    };
    return (await (await fetch(`${ROOST}/mcp`, { method: "POST", headers, body })).text()).match(/\{.*/)[0];
  };
  const direct = alpha.start("airlock mcp connect");
  const write = (line) => {
    direct.send(line);
    return direct.line();
  };
  for (const send of [post, write]) {
    for (const [request, ...expected] of [
      [ping("\\ud83d"), 7, -32700],
      ['{"jsonrpc":"2.0","id":7,"method":', 7, -32700],
      ['{"id":7,"method":"ping"}', 7, -32600],
      ["hello", undefined, -32700],
      [ping("\\ud83d\\ude00"), 7, undefined],
    ]) {
      const { id, error } = JSON.parse(await send(request));
      assert.deepEqual([id, error?.code], expected, request);
    }
  }
  const { id, error } = JSON.parse(await post(ping("x".repeat((2 << 20) + 1 - ping("").length))));
  assert.deepEqual([id, error.code], [7, -32600]);

  await alpha.configure("direct_mcp: {max_spawns_per_hour: 2, deny_grants: [sandbox.read]}");
  // The first direct call pins the wing's key. While that call waits for a file lock, other requests are answered.
  const pinning = await alpha.mcp();
  const lock = alpha.start("flock -F ~/.airlock/config.lock sh -c 'echo held; exec cat'");
  await lock.line();
  const running = pinning.run(wing, "true", { cwd });
  const findLockWaiter = `grep -e "-> FLOCK.*:$(stat -c %i ~/.airlock/config.lock) " /proc/locks || :`;
  await waitUntil("the call waits for the lock", () => alpha.sh(findLockWaiter));
  await pinning.client.ping();
  await lock.stop();
  await running;
  await mcp.callFailsWith("terminal_start", { wing, command: ["true"], cwd }, /max_spawns_per_hour/);
  await mcp.callFailsWith("sandbox_explain", { wing }, /lacks the grant/);
  await alpha.sh("airlock wing config set hosted_relay=deny; airlock wing start").then(alpha.waitUntilOnline);
  await mcp.callFailsWith("terminal_list", { wing }, /hosted_relay: deny/);

  // Each kind of token is valid only for its own endpoints.
  const status = async (path, token, { headers, ...more } = {}) =>
    (await fetch(`${ROOST}${path}`, { headers: { authorization: `Bearer ${token}`, ...headers }, ...more }))
      .status;
  const [device, wings] = ["login.json", "enrolment.json"].map((file) => JSON.parse(alpha.read(file)).token);
  await page.goto(ROOST);
  const secret = await page.evaluate(() => localStorage.getItem("airlock-1-secret"));
  const statuses = (path) =>
    Promise.all([device, stored.Tokens.access_token, wings, secret].map((token) => status(path, token)));
  assert.deepEqual(await statuses("/api/wings"), [200, 401, 401, 401]);
  assert.deepEqual(await statuses("/mcp"), [401, 405, 401, 401]);
  assert.deepEqual(await statuses(`/api/consent${stored.url.search}`), [401, 401, 401, 401]);
  assert.equal(await page.evaluate(async () => (await fetch("/api/wings")).status), 401);
  for (const headers of [{ origin: "https://id.test" }, { "sec-fetch-site": "same-site" }]) {
    assert.equal(await status("/api/wings", device, { headers }), 403);
  }
  assert.equal((await fetch(`http://${roost.ip}:8080/`)).status, 403);
  assert.equal(await (await fetch(`http://${roost.ip}:8080/health`)).text(), "ok\n");
  assert.equal(await status("/api/wings", device, { method: "POST", body: "x".repeat(20_000) }), 413);

  // An authorization code allows one attempt. Reusing a refresh token revokes every token descended from it.
  const exchange = async (fields) =>
    (await fetch(`${ROOST}/oauth/token`, { method: "POST", body: new URLSearchParams(fields) })).json();
  const { client_id } = stored.ClientInformation;
  const authorize = (changes) =>
    page.goto(
      `${ROOST}/oauth/authorize?${new URLSearchParams({ ...Object.fromEntries(stored.url.searchParams), ...changes })}`,
    );
  for (const [changes, refusal] of [
    [{ redirect_uri: "https://id.test/back" }, "not registered this redirect_uri"],
    [{ redirect_uri: "javascript:alert(1)" }, "not a safe address"],
    [{ code_challenge_method: "plain" }, "S256"],
    [{ resource: "https://id.test/mcp" }, "tokens only for"],
  ]) {
    await authorize(changes);
    await page.getByText(refusal).waitFor();
  }
  await authorize({ code_challenge: createHash("sha256").update("right").digest("base64url") });
  const code = (await consent()).get("code");
  for (const code_verifier of ["wrong", "right"]) {
    assert.equal(
      (await exchange({ grant_type: "authorization_code", client_id, code, code_verifier })).error,
      "invalid_grant",
    );
  }
  await roost.sql("UPDATE renewals SET due = 0");
  const old = stored.Tokens;
  await mcp.call("wing_list");
  assert.notEqual(stored.Tokens.refresh_token, old.refresh_token);
  await roost.restart("", BOB);
  assert.equal(await status("/mcp", stored.Tokens.access_token), 401);
  await roost.restart();
  assert.equal(await status("/mcp", stored.Tokens.access_token), 405);
  assert.equal(
    (await exchange({ grant_type: "refresh_token", refresh_token: old.refresh_token })).error,
    "invalid_grant",
  );
  assert.equal(await status("/mcp", stored.Tokens.access_token), 401);

  // A flood of anonymous requests throttles only their IP address, and no client at that address that has a token.
  const flood = () => Promise.all(Array.from({ length: 50 }, () => fetch(`http://${roost.ip}:8080/health`)));
  await waitUntil("the flood is refused", async () => (await flood()).some(({ status }) => status === 429));
  assert.equal(await status("/api/wings", device), 200);
  assert.equal(await alpha.sh(`curl -s ${roost.ip}:8080/health`), "ok");
});
