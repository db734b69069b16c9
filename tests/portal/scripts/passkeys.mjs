// Passkeys, with Chromium's virtual authenticator; and with its key taken out, to sign what no browser would.

import assert from "node:assert/strict";
import { createHash, createPrivateKey, generateKeyPairSync, sign } from "node:crypto";
import { readFileSync, writeFileSync } from "node:fs";
import {
  authenticator,
  events,
  fails,
  json,
  press,
  screenshot,
  sh,
  shows,
  type,
  until,
  withPortal,
} from "./harness.mjs";

const [PRESENT, VERIFIED] = [1, 4];
const sha256 = (bytes) => createHash("sha256").update(bytes).digest();

function assertion(credential, challenge, counter, changes = {}) {
  const key = createPrivateKey({
    key: Buffer.from(credential.privateKey, "base64"),
    format: "der",
    type: "pkcs8",
  });
  const made = {
    origin: "https://localhost:8443",
    rpId: "localhost",
    flags: PRESENT | VERIFIED,
    key,
    challenge,
    counter,
    ...changes,
  };
  const client = Buffer.from(
    JSON.stringify({ type: "webauthn.get", challenge: made.challenge, origin: made.origin }),
  );
  const data = Buffer.concat([sha256(made.rpId), Buffer.of(made.flags, 0, 0, 0, made.counter)]);
  const id = Buffer.from(credential.credentialId, "base64").toString("base64url");
  const response = {
    authenticatorData: data.toString("base64url"),
    clientDataJSON: client.toString("base64url"),
    signature: sign("sha256", Buffer.concat([data, sha256(client)]), made.key).toString("base64url"),
  };
  return { id, rawId: id, type: "public-key", response };
}

async function add(page, email) {
  await page.getByLabel("Your email address").fill(email);
  await press(page, "Add a passkey");
  return (await page.getByText("airlock wing allow --key").innerText()).split(" ").at(-1);
}

await withPortal(async (browser) => {
  const [ann, eve] = [await browser(), await browser()];
  const [annsKeys, evesKeys] = [await authenticator(ann), await authenticator(eve)];
  const session = sh("airlock run -d --name work sh");
  const isLocked = (page) => page.getByRole("heading", { name: "Locked" }).waitFor();
  const signIn = async () => {
    await press(ann, "Sign in with a passkey");
    await ann.getByRole("button", { name: "New session" }).waitFor();
  };
  const tries = (page) =>
    page.evaluate(
      (session) =>
        Promise.all([
          kit.call("terminal_start", { command: ["true"] }),
          kit.call("terminal_read", { session }),
          kit.attach(session, "Watch"),
        ]),
      session,
    );

  // A key that is only registered counts for nothing, and an address that two have used pins neither.
  await press(ann, "Security");
  const annsKey = await add(ann, "Ann@example.test");
  await screenshot(ann, "security");
  await press(ann, "Close");
  fails("airlock wing lock", /no passkey is pinned/);
  await press(eve, "Security");
  const evesKey = await add(eve, "ann@example.test");
  fails("airlock wing allow --email ann@example.test", /several passkeys/);
  fails("airlock wing allow --email bob@example.test", /no such passkey/);
  sh(`airlock wing revoke --key ${evesKey}`);
  assert.match(
    sh("airlock wing allow --email ANN@example.test"),
    new RegExp(`pinned ${annsKey} of ann@example.test`),
  );
  assert.equal((await tries(eve))[2], "attached");

  // Locking shuts what is open.
  await ann.getByRole("link", { name: "work, running" }).click();
  await ann.getByText("In control").waitFor();
  sh("airlock wing lock");
  await Promise.all([ann, eve].map(isLocked));
  await screenshot(ann, "locked");
  const { attached, watchers } = json("session list")[0].terminal;
  assert.deepEqual([attached, watchers, await ann.locator(".card, .xterm").count()], [false, 0, 0]);
  const started = events("session.start").length;
  for (const refusal of await tries(ann)) assert.match(refusal, /locked/);
  assert.match(await ann.evaluate((session) => kit.attach(session, "TakeOver"), session), /locked/);
  assert.equal(events("session.start").length, started);

  await signIn();
  await ann.getByText("In control").waitFor();
  await type(ann, "echo in-$((1 + 1))");
  await shows(ann, "in-2");
  await ann.reload();
  await shows(ann, "in-2");
  // The token is for that browser's key alone.
  for (const refusal of await tries(eve)) assert.match(refusal, /locked/);

  await eve.getByText("This device has none").click();
  await add(eve, "eve@example.test");
  const [[credential], evesCredential] = [await annsKeys(), (await evesKeys()).at(-1)];
  const ask = (channel, name, args) =>
    eve.evaluate(
      async ([channel, name, args]) => {
        globalThis[channel] ??= await kit.open({ purpose: "passkey" });
        return globalThis[channel].call(name, args).catch((error) => error.message);
      },
      [channel, name, args],
    );
  const challenge = async (channel = "one") => (await ask(channel, "begin_sign_in")).challenge;
  const answer = (signed, channel = "one") => ask(channel, "finish_sign_in", signed);
  const count = credential.signCount;
  const wrongs = [
    [{ origin: "https://localhost:3000" }, /origin/i],
    [{ origin: "http://localhost:8443" }, /origin/i],
    [{ rpId: "evil.test" }, /relying party id/i],
    [{ flags: PRESENT }, /verifi/i],
    [{ counter: count }, /compromise/i],
    [{ key: generateKeyPairSync("ec", { namedCurve: "P-256" }).privateKey }, /refused/],
    [{ challenge: await challenge("two") }, /challenge/i],
  ];
  for (const [changes, saying] of wrongs) {
    const open = await challenge();
    assert.match(await answer(assertion(credential, open, count + 1, changes)), saying);
    assert.match(await answer(assertion(credential, open, count + 1)), /no challenge is open/);
  }
  assert.match(await answer(assertion(evesCredential, await challenge(), 100)), /refused/);
  assert.match(await ask("one", "pin", {}), /unfit-message/);
  assert.equal((await ask("three", "status")).admitted, false);

  // Signed rightly, it passes once; and a copy of the key cannot use that count in a challenge that is already open.
  const [early, right] = [await challenge("two"), assertion(credential, await challenge("three"), count + 1)];
  assert.deepEqual(await answer(right, "three"), {});
  assert.equal((await tries(eve))[2], "attached");
  assert.match(await answer(right, "three"), /no challenge is open/);
  assert.match(await answer(assertion(credential, early, count + 1), "two"), /compromise/i);
  assert.equal(events("passkey.accept").length, 2);

  // What ends a token: its time, signing out, a restart, and its key's revocation. The copy has used up one count.
  sh("airlock wing config set auth_ttl=1s");
  await Promise.all([ann, eve].map(isLocked));
  sh("airlock wing config set auth_ttl=1h");
  await press(ann, "Sign in with a passkey");
  await ann
    .getByRole("alert")
    .getByText(/compromise/i)
    .waitFor();
  await signIn();
  await ann.evaluate(async () => (await kit.open({ purpose: "passkey" })).call("sign_out"));
  await isLocked(ann);
  await signIn();
  // Its time runs out while no page is open.
  await ann.goto("about:blank");
  sh("airlock wing config set auth_ttl=1s; sleep 1; airlock wing config set auth_ttl=1h");
  await ann.goto("https://localhost:8443");
  await isLocked(ann);
  await signIn();
  sh("airlock daemon restart --force");
  await isLocked(ann);
  await signIn();
  sh("airlock wing allow --all; airlock wing revoke --email ann@example.test");
  await isLocked(ann);
  await press(eve, "Sign in with a passkey");
  await eve.getByText("No sessions yet").waitFor();
  assert.deepEqual(
    json("wing status").passkeys.map(({ email, pinned }) => [email, pinned]),
    [["eve@example.test", true]],
  );

  sh("airlock wing revoke --all");
  await isLocked(eve);
  sh("airlock wing unlock");
  await until(
    "both are in",
    async () => (await ann.locator(".dashboard").count()) + (await eve.locator(".dashboard").count()) === 2,
  );

  // Only so many keys of one user can wait, and those keep no other user out.
  await press(ann, "Security");
  await add(ann, "ann@example.test");
  await press(ann, "Close");
  const file = `${process.env.HOME}/.airlock/passkeys.json`;
  const stored = JSON.parse(readFileSync(file));
  const crowd = (changes) =>
    writeFileSync(
      file,
      JSON.stringify({ ...stored, keys: Array(16).fill({ ...stored.keys[0], ...changes }) }),
    );
  crowd({});
  await press(eve, "Security");
  await eve.getByLabel("Your email address").fill("eve@example.test");
  await press(eve, "Add a passkey");
  await eve.getByText("too many passkeys are waiting").waitFor();
  crowd({ user: "bob@example.test" });
  await add(eve, "eve@example.test");
});
