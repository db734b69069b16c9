// Given the keys of a published test vector, the page's Noise implementation must produce the vector's bytes.

import assert from "node:assert/strict";
import { createPrivateKey } from "node:crypto";
import { readFileSync } from "node:fs";
import { withPortal } from "./harness.mjs";

/** The bytes that precede a raw X25519 key in PKCS #8. */
const PKCS8_PREFIX = "302e020100300506032b656e04220420";

const asJwk = (hex) =>
  createPrivateKey({ key: Buffer.from(PKCS8_PREFIX + hex, "hex"), format: "der", type: "pkcs8" }).export({
    format: "jwk",
  });

/** Runs in the page. Returns the ciphertext of each message that it writes, and the payload of each that it reads. */
async function runHandshake([{ init_prologue, messages }, keys]) {
  const pair = async ({ d, ...publicPart }) => ({
    privateKey: await crypto.subtle.importKey("jwk", { d, ...publicPart }, "X25519", false, ["deriveBits"]),
    publicKey: await crypto.subtle.importKey("jwk", publicPart, "X25519", true, []),
  });
  const [payloads, frames] = ["payload", "ciphertext"].map((field) =>
    messages.map((message) => Uint8Array.fromHex(message[field])),
  );
  const handshake = new pageApi.Handshake(await pair(keys[0]), await pair(keys[1]));
  const results = [
    await handshake.writeFirst(Uint8Array.fromHex(init_prologue), payloads[0]),
    (await handshake.readSecond(frames[1])).payload,
  ];
  const { message, outbound, inbound } = await handshake.finish(payloads[2]);
  results.push(message);
  for (let turn = 3; turn < messages.length; turn++) {
    results.push(await (turn % 2 ? inbound.open(frames[turn]) : outbound.seal(payloads[turn])));
  }
  return results.map((bytes) => bytes.toHex());
}

await withPortal(async (browser) => {
  const page = await browser();
  const { vectors } = JSON.parse(readFileSync("vectors.json"));
  const vector = vectors.find(({ protocol_name }) => protocol_name === "Noise_XX_25519_AESGCM_SHA256");
  const keys = [vector.init_static, vector.init_ephemeral].map(asJwk);
  const expected = vector.messages.map(({ payload, ciphertext }, turn) => (turn % 2 ? payload : ciphertext));
  assert.equal(expected.length, 6);
  assert.deepEqual(await page.evaluate(runHandshake, [vector, keys]), expected);
  await assert.rejects(
    page.evaluate(runHandshake, [{ ...vector, init_prologue: "00" }, keys]),
    /OperationError/,
  );
});
