// Organisations, and wings that several people use.

import assert from "node:assert/strict";
import { sh, shows, type, until } from "../../portal/scripts/harness.mjs";
import { ANN, BOB, CANARY, CAT, Machine, ROOST, ROOT, Roost, signIn, withNetwork } from "./harness.mjs";

await withNetwork(async () => {
  const roost = await new Roost().restart();
  const [host, bob, cat] = [new Machine("host"), new Machine("bob"), new Machine("cat")];
  const page = await bob.browser();
  for (const [machine, email] of [
    [host, ANN],
    [cat, CAT],
    [bob, BOB],
  ])
    await machine.logIn(await signIn(page, email));
  const names = async (machine) =>
    (await machine.json("wing list")).map(({ name, role }) => `${name} ${role}`);

  await host.sh(`airlock org create acme; airlock org add acme ${BOB}`);
  assert.deepEqual(await bob.json("org list"), [
    { name: "acme", owners: [ANN], members: [], invited: [BOB] },
  ]);
  await bob.sh("airlock org join acme");
  await cat.fails("airlock org join acme", /not invited/);
  for (const command of [
    `org add acme ${BOB} --owner`,
    `org remove acme ${ANN}`,
    "org delete acme",
    "wing enroll --org acme",
  ]) {
    await bob.fails(`airlock ${command}`, /only an owner/);
  }
  await cat.fails("airlock org create acme", /taken/);
  await host.fails(`airlock org remove acme ${ANN}`, /last owner/);

  // No policy may be writable through a path, under any name.
  const [open, bobs, cats] = [`${ROOT}/open`, `${host.home}/project`, `${ROOT}/open/cats`];
  sh(
    `mkdir -p ${cats} ${open}/alias ${open}/cargo; echo ${CANARY} | tee ${cats}/plan ${open}/cargo/credentials.toml
    echo ${CANARY}-token >${open}/token; chown -R 1:1 ${open}; mount --bind ${host.state} ${open}/alias`,
  );
  const paths = `paths: [${open}, {path: ${bobs}, members: [BOB@example.test]}, {path: ${cats}, members: [${CAT}]}]\n`;
  for (const yaml of ["paths: ['~']", paths]) {
    await host.write("~/.airlock/wing.yaml", yaml);
    await host.fails("airlock wing enroll --name host --org acme", /policy file .* is writable/);
  }
  sh(`umount ${open}/alias`);
  await host.write("~/.airlock/airlock.yaml", `env: [HOSTS_OWN]\nsecrets: {TOKEN: {file: ${open}/token}}`);
  await host
    .sh("airlock wing enroll --name host --org acme", { HOSTS_OWN: CANARY, CARGO_HOME: `${open}/cargo` })
    .then(host.isOnline);
  assert.deepEqual(await Promise.all([host, bob, cat].map(names)), [["host owner"], ["host member"], []]);
  await (await host.mcp("stdio")).refuses("terminal_list", {}, /no local MCP/);
  const [anns, bobsAgent, catsAgent] = await Promise.all([host, bob, cat].map((machine) => machine.mcp()));
  const wing = "host";
  await host.sh(`airlock org add acme ${CAT}`);
  await catsAgent.refuses("terminal_list", { wing }, /no wing called host/);
  await cat.sh("airlock org join acme");

  // Each member has a home and sessions of their own, and only their paths.
  const bobsHome = await bobsAgent.run(wing, "touch made; echo $HOME", { cwd: bobs });
  await host.write(`${bobsHome}/own`, CANARY);
  const look = async (agent, file) =>
    (await agent.run(wing, `cat ${file}; env`, { cwd: open })).includes(CANARY);
  assert.equal(
    await anns.run(wing, "echo $HOSTS_OWN; cat ~/notes plan", { cwd: cats }),
    [CANARY, CANARY, CANARY].join("\n"),
  );
  assert((await look(bobsAgent, "~/own")) && (await look(catsAgent, `${cats}/plan`)));
  assert(
    !(await look(
      bobsAgent,
      `${host.home}/notes ${host.home}/.ssh/* ${cats}/plan token cargo/* /proc/*/environ`,
    )),
  );
  assert(!(await look(catsAgent, `~/own ${bobsHome}/own`)));
  assert.match(await catsAgent.run(wing, "mv cats moved || echo kept", { cwd: open }), /kept$/);
  await anns.call("sandbox_explain", { wing });
  await bobsAgent.refuses("sandbox_explain", { wing }, /only the wing's owners/);
  const start = (cwd) => ({ wing, command: ["sh"], cwd });
  await catsAgent.refuses("terminal_start", start(bobs), /not open to you/);
  await bobsAgent.refuses("terminal_start", start(cats), /not open to you/);
  const { id: session } = await bobsAgent.call("terminal_start", start(open));
  const sees = async (agent) =>
    (await agent.call("terminal_list", { wing })).sessions.some(({ id }) => id === session);
  assert.deepEqual(await Promise.all([bobsAgent, catsAgent].map(sees)), [true, false]);
  await catsAgent.refuses("terminal_send", { wing, session, text: "x" }, /no session/);
  const hosts = await host.sh("airlock run -d --name hosts-own sh");
  await page.goto(`${ROOST}/wing/host#${session}`);
  await shows(page, "$");
  await type(page, "echo member-$((6 * 7))");
  await shows(page, "member-42");
  assert.equal(await page.getByText("hosts-own").count(), 0);
  assert.match(await page.evaluate((id) => kit.attach(id, "Watch"), hosts), /no session/);
  await host.configure(`${paths}admins: [${CAT}]`);
  assert.equal(await catsAgent.run(wing, "ls", { cwd: bobs }), "made");

  // A removed member loses the relay at once, and a direct connection with its lease.
  await host.configure(`${paths}direct_mcp: {lease: 10s}`);
  const [late, calls] = [await bob.mcp(), host.read("mcp-audit.log").length];
  const waiting = late.refuses("terminal_wait", { wing, session, timeout_seconds: 50 }, /lease .* has ended/);
  await until("the call is under way", () => host.read("mcp-audit.log").includes("terminal_wait", calls));
  await host.sh(`airlock org remove acme ${BOB}`);
  await page.getByText("You may use no wing called host").waitFor();
  await waiting;
  await late.refuses("terminal_list", { wing }, /no wing called host/);

  // A wing leaves with its owner, and does not come back with them.
  await cat.sh(`airlock org create other; airlock org add other ${BOB} --owner`);
  await bob.sh("airlock org join other; airlock wing enroll --name left --org other");
  assert.deepEqual(await names(cat), ["host member", "left owner"]);
  await cat.sh(`airlock org remove other ${BOB}; airlock org add other ${BOB}`);
  await bob.sh("airlock org join other");
  assert.deepEqual(await names(cat), ["host member"]);
  await bob.sh("airlock wing unenroll");

  // A roost's own wing is for all who can sign in, as members.
  await roost.write("~/.airlock/wing.yaml", `paths: [${open}]`);
  await roost.process.stop();
  await roost.fails("airlock roost start --wing", /anyone on GitHub/);
  await roost.restart("--wing");
  await roost.isOnline();
  assert.deepEqual(await names(bob), ["roost none"]);
  assert.equal(
    await bobsAgent.run("roost", `cat ${roost.home}/notes ${roost.state}/* 2>&-; echo ran`, { cwd: open }),
    "ran",
  );
  await page.goto(ROOST);
  await page.getByRole("link", { name: /roost.*online/ }).waitFor();

  // The list of addresses binds tokens that were issued before, and the wings of whom it has dropped.
  await roost.restart("", CAT);
  await page.getByText("Sign in to reach your machines").waitFor();
  await bob.fails("airlock wing list", /not signed in/);
  await until("the wing is refused", async () => /not accept/.test((await host.uplink()).error));
  assert.deepEqual(await names(cat), []);
  await roost.sh(`airlock roost forget ${CAT}`);
  await cat.fails("airlock wing list", /not signed in/);
});
