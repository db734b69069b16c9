// The keys that this browser keeps: its own, and the fingerprint of each machine that it has met.

import { createStore, get, set, update } from "idb-keyval";
import { type Bytes, newKeyPair, sha256 } from "./noise";

/** Version 1 of what is stored. */
const store = createStore("airlock-1", "keys");

export class ChangedKey extends Error {
  constructor() {
    super("This machine's key is not the one that this browser has pinned.");
  }
}

/** Stores `value` unless another tab was first, and returns what is stored. */
async function keepFirst<T>(name: string, value: T): Promise<T> {
  let kept = value;
  const choose = (old: T | undefined): T => {
    kept = old ?? value;
    return kept;
  };
  await update(name, choose, store);
  return kept;
}

export async function ownKey(): Promise<CryptoKeyPair> {
  return (await get<CryptoKeyPair>("client", store)) ?? keepFirst("client", await newKeyPair());
}

function grouped(digits: string): string {
  return digits.replace(/.{4}(?!$)/g, "$&-");
}

/** A pin is kept under the name by which the user reaches the machine, which no carrier chooses. */
export async function checkPin(route: string, key: Bytes): Promise<void> {
  const digest = Array.from((await sha256(key)).slice(0, 16), (byte) => byte.toString(16).padStart(2, "0"));
  const fingerprint = grouped(digest.join(""));
  if ((await keepFirst(`pin:${route}`, fingerprint)) !== fingerprint) throw new ChangedKey();
}

export function pinned(route: string): Promise<string | undefined> {
  return get<string>(`pin:${route}`, store);
}

/** `typed` is what `airlock pair` prints. */
export async function pinAnew(route: string, typed: string): Promise<void> {
  const digits = typed.toLowerCase().replace(/[\s-]/g, "");
  if (!/^[0-9a-f]{32}$/.test(digits)) throw new Error("A fingerprint is eight groups of four hex digits.");
  await set(`pin:${route}`, grouped(digits), store);
}
