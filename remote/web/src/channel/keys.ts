// The keys that this browser stores: its own key pair, and the fingerprint of each machine it has connected to.

import { createStore, get, set, update } from "idb-keyval";
import { type Bytes, newKeyPair, sha256 } from "./noise";

/** The number in the database's name is the version of the stored format. */
const store = createStore("airlock-1", "keys");

export class ChangedKeyError extends Error {
  constructor() {
    super("This machine's key is not the one that this browser has pinned.");
  }
}

/** Stores `value` unless `name` already has a value, for example from another tab. Returns the stored value. */
async function storeIfAbsent<T>(name: string, value: T): Promise<T> {
  let stored = value;
  const choose = (existing: T | undefined): T => {
    stored = existing ?? value;
    return stored;
  };
  await update(name, choose, store);
  return stored;
}

export async function clientKeyPair(): Promise<CryptoKeyPair> {
  return (await get<CryptoKeyPair>("client", store)) ?? storeIfAbsent("client", await newKeyPair());
}

function groupDigits(digits: string): string {
  return digits.replace(/.{4}(?!$)/g, "$&-");
}

/**
 * Pins `key` on first use, and afterwards throws if the key differs. `pinName` is the name by which the user
 * reaches the machine, so the relaying server cannot choose it.
 */
export async function checkPin(pinName: string, key: Bytes): Promise<void> {
  const digest = await sha256(key);
  const hexBytes = Array.from(digest.slice(0, 16), (byte) => byte.toString(16).padStart(2, "0"));
  const fingerprint = groupDigits(hexBytes.join(""));
  if ((await storeIfAbsent(`pin:${pinName}`, fingerprint)) !== fingerprint) throw new ChangedKeyError();
}

export function pinnedFingerprint(pinName: string): Promise<string | undefined> {
  return get<string>(`pin:${pinName}`, store);
}

/** `fingerprint` is the text that `airlock pair` prints, as the user has typed it. */
export async function replacePin(pinName: string, fingerprint: string): Promise<void> {
  const digits = fingerprint.toLowerCase().replace(/[\s-]/g, "");
  if (!/^[0-9a-f]{32}$/.test(digits)) throw new Error("A fingerprint is eight groups of four hex digits.");
  await set(`pin:${pinName}`, groupDigits(digits), store);
}
