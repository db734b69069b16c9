// What a wing enforces on remote callers: `direct_mcp` with its lease, the passkey lock, and `hosted_relay`.

import assert from "node:assert/strict";
import { addAuthenticator, press, screenshot, waitUntil } from "../../portal/scripts/harness.mjs";
import { ANN, Machine, ROOST, Roost, readLog, signIn, withNetwork } from "./harness.mjs";

await withNetwork(async () => {
  const roost = await new Roost().restart();
  const [alpha, laptop] = [new Machine("alpha"), new Machine("laptop")];
  const page = await signIn(await laptop.browser(), ANN);
  await alpha.enrol(page);
  await laptop.logIn(page);
  const [mcp, wing] = [await laptop.mcp(), "alpha"];
  const start = { wing, command: ["sleep", "1000"], cwd: `${alpha.home}/project` };
  const { bounds } = await mcp.call("airlock_capabilities", { wing });
  assert.deepEqual(bounds, { max_sessions: 8, max_spawns_per_hour: 60 });

  // A change to the settings applies to open connections, and an invalid change is ignored.
  await alpha.configure("direct_mcp: {allow_grants: [terminal.read]}");
  await mcp.callFailsWith("terminal_start", start, /lacks the grant terminal.start/);
  for (const [section, refusal] of [
    ["{allow_grants: [], deny_grants: []}", /both/],
    ["{deny_grants: [terminal.raed]}", /terminal.read/],
    ["{max_sessions: -1}", /max_sessions/],
    ["{lease: 16m}", /15m/],
    ["{disable: true}", /disabled/],
  ]) {
    await assert.rejects(alpha.configure(`direct_mcp: ${section}`), { stderr: refusal });
    await alpha.failsWith("airlock wing start", refusal);
  }
  await mcp.callFailsWith("terminal_start", start, /lacks the grant/);
  await mcp.call("terminal_list", { wing });
  await alpha.configure(
    "direct_mcp: {deny_grants: [terminal.read], max_sessions: 1, max_spawns_per_hour: 2}",
  );
  await mcp.callFailsWith("terminal_list", { wing }, /lacks the grant terminal.read/);
  const stop = ({ id }) => mcp.call("terminal_stop", { wing, session: id });
  const [first, second] = [await mcp.call("terminal_start", start), await laptop.mcp()];
  await second.callFailsWith("terminal_start", start, /max_sessions/);
  await stop(first);
  const { id: session } = await second.call("terminal_start", start);
  await stop({ id: session });
  await alpha.sh("airlock wing start").then(alpha.waitUntilOnline);
  await (await laptop.mcp()).callFailsWith("terminal_start", start, /max_spawns_per_hour/);
  await alpha.configure("direct_mcp: {disabled: true}");
  await mcp.callFailsWith("terminal_list", { wing }, /does not accept MCP calls/);

  // The wing ends a lease in the middle of a call, and the client takes a new one.
  await alpha.configure("direct_mcp: {lease: 5s}");
  const waiting = { wing, session: await alpha.sh("airlock run -d sleep 1000"), timeout_seconds: 50 };
  await mcp.callFailsWith("terminal_wait", waiting, /lease .* has ended/);
  await alpha.configure("");
  await mcp.call("terminal_list", { wing });

  // On a locked wing, the passkey signs in the browser, and approves each MCP client's key separately.
  await addAuthenticator(page);
  await page.goto(`${ROOST}/wing/alpha`);
  await press(page, "Security");
  await press(page, "Add a passkey");
  await page.getByText("airlock wing allow --key").waitFor();
  await alpha.sh(`airlock wing allow --email ${ANN}; airlock wing lock`);
  await press(page, "Sign in with a passkey");
  await page.getByRole("button", { name: "New session" }).waitFor();
  const link = await mcp
    .call("terminal_list", { wing })
    .then(assert.fail, ({ message }) => message.match(/https:\S+/)[0]);

  // Approving a client works even when the wing denies the relay.
  await alpha.sh("airlock wing config set hosted_relay=deny");
  assert.equal((await laptop.json("wing list"))[0].hosted_relay, "allow");
  await alpha.sh("airlock wing start").then(alpha.waitUntilOnline);
  assert.equal((await laptop.json("wing list"))[0].hosted_relay, "deny");
  await page.getByText("Direct connections only").waitFor();
  await page.goto(link);
  await page.getByText("Let an agent use alpha?").waitFor();
  await screenshot(page, "approve");
  await press(page, "Approve with a passkey");
  await page.getByText("Approved").waitFor();
  assert.equal(await mcp.run(wing, "echo direct", { cwd: start.cwd }), "direct");
  await laptop.sh("rm ~/.airlock/client-key.json");
  await (await laptop.mcp()).callFailsWith("terminal_list", { wing }, /locked/);
  await alpha.sh("airlock wing unlock");

  // The roost refuses to relay. If it relays anyway, the wing rejects the channel by its declared purpose, and rejects
  // messages that do not fit that purpose.
  const open = (purpose) =>
    page.evaluate(
      (purpose) =>
        pageApi.open(purpose).then(
          () => "open",
          ({ message }) => message,
        ),
      purpose,
    );
  const callOnPasskeyChannel = async () => {
    const channel = await pageApi.open({ purpose: "passkey" });
    return channel.call("terminal_start", { command: ["smuggled-marker"] }).catch(({ message }) => message);
  };
  assert.equal(await open({ purpose: "passkey" }), "open");
  for (const by of ["roost", "wing"]) {
    assert.match(await open({ purpose: "terminal", session: waiting.session }), /hosted_relay: deny/, by);
    await roost.sql("UPDATE wings SET relays = 1");
  }
  assert.match(await page.evaluate(callOnPasskeyChannel), /unfit-message/);
  const refusals = () => readLog(alpha, "policy-audit.log").filter(({ purpose }) => purpose !== "control");
  await waitUntil("all three refusals are logged", () => refusals().length === 3);
  assert.deepEqual(
    refusals()
      .map(({ by, user, purpose, reason }) => `${by} ${user} ${purpose} ${reason}`)
      .sort(),
    [
      `roost ${ANN} terminal hosted-relay`,
      `wing ${ANN} passkey unfit-message`,
      `wing ${ANN} terminal hosted-relay`,
    ],
  );
  assert(!/smuggled|terminal_start/.test(alpha.read("policy-audit.log")));
  await alpha.sh("airlock audit verify");
});
