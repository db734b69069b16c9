// The initiator of Noise_XX_25519_AESGCM_SHA256. Every primitive is the browser's own, so that the client's
// static key can be one that no script is able to export.

export type Bytes = Uint8Array<ArrayBuffer>;

const PROTOCOL = "Noise_XX_25519_AESGCM_SHA256";
const KEY = 32;
const TAG = 16;
const NOTHING: Bytes = new Uint8Array();

export function concat(...parts: Bytes[]): Bytes {
  const whole = new Uint8Array(parts.reduce((size, part) => size + part.length, 0));
  let offset = 0;
  for (const part of parts) {
    whole.set(part, offset);
    offset += part.length;
  }
  return whole;
}

export async function newKeyPair(): Promise<CryptoKeyPair> {
  return (await crypto.subtle.generateKey("X25519", false, ["deriveBits"])) as CryptoKeyPair;
}

export async function sha256(bytes: Bytes): Promise<Bytes> {
  return new Uint8Array(await crypto.subtle.digest("SHA-256", bytes));
}

async function publicBytes(pair: CryptoKeyPair): Promise<Bytes> {
  return new Uint8Array(await crypto.subtle.exportKey("raw", pair.publicKey));
}

async function agree(ours: CryptoKeyPair, theirs: Bytes): Promise<Bytes> {
  const key = await crypto.subtle.importKey("raw", theirs, "X25519", false, []);
  return new Uint8Array(
    await crypto.subtle.deriveBits({ name: "X25519", public: key }, ours.privateKey, 8 * KEY),
  );
}

/** Noise's HKDF with two outputs, which is RFC 5869's with the chaining key as salt. */
async function derive(chainingKey: Bytes, material: Bytes): Promise<[Bytes, Bytes]> {
  const key = await crypto.subtle.importKey("raw", material, "HKDF", false, ["deriveBits"]);
  const how = { name: "HKDF", hash: "SHA-256", salt: chainingKey, info: NOTHING };
  const both = new Uint8Array(await crypto.subtle.deriveBits(how, key, 16 * KEY));
  return [both.slice(0, KEY), both.slice(KEY)];
}

/** One direction. Each call takes the next nonce at once, so calls count in the order in which they are made. */
export class Cipher {
  #key: CryptoKey;
  #nonce = 0n;

  private constructor(key: CryptoKey) {
    this.#key = key;
  }

  static async from(key: Bytes): Promise<Cipher> {
    return new Cipher(await crypto.subtle.importKey("raw", key, "AES-GCM", false, ["encrypt", "decrypt"]));
  }

  async seal(plaintext: Bytes, bound: Bytes = NOTHING): Promise<Bytes> {
    return new Uint8Array(await crypto.subtle.encrypt(this.#next(bound), this.#key, plaintext));
  }

  async open(frame: Bytes, bound: Bytes = NOTHING): Promise<Bytes> {
    return new Uint8Array(await crypto.subtle.decrypt(this.#next(bound), this.#key, frame));
  }

  #next(additionalData: Bytes): AesGcmParams {
    const iv = new Uint8Array(12);
    new DataView(iv.buffer).setBigUint64(4, this.#nonce++);
    return { name: "AES-GCM", iv, additionalData };
  }
}

/** Its three steps are taken once each, in order. */
export class Handshake {
  #identity: CryptoKeyPair;
  #ephemeral: CryptoKeyPair;
  #theirEphemeral = NOTHING;
  #cipher?: Cipher;
  #chainingKey = concat(new TextEncoder().encode(PROTOCOL), new Uint8Array(KEY - PROTOCOL.length));
  #hash = this.#chainingKey;

  constructor(identity: CryptoKeyPair, ephemeral: CryptoKeyPair) {
    this.#identity = identity;
    this.#ephemeral = ephemeral;
  }

  /** -> e */
  async greet(prologue: Bytes, payload: Bytes = NOTHING): Promise<Bytes> {
    await this.#mixHash(prologue);
    return concat(await this.#write(await publicBytes(this.#ephemeral)), await this.#write(payload));
  }

  /** <- e, ee, s, es. The responder has proved that it holds the key that this returns. */
  async hear(message: Bytes): Promise<{ key: Bytes; payload: Bytes }> {
    this.#theirEphemeral = await this.#read(message.slice(0, KEY));
    await this.#mixKey(await agree(this.#ephemeral, this.#theirEphemeral));
    const key = await this.#read(message.slice(KEY, 2 * KEY + TAG));
    await this.#mixKey(await agree(this.#ephemeral, key));
    return { key, payload: await this.#read(message.slice(2 * KEY + TAG)) };
  }

  /** -> s, se */
  async finish(payload: Bytes = NOTHING): Promise<{ message: Bytes; outbound: Cipher; inbound: Cipher }> {
    const key = await this.#write(await publicBytes(this.#identity));
    await this.#mixKey(await agree(this.#identity, this.#theirEphemeral));
    const message = concat(key, await this.#write(payload));
    const [ours, theirs] = await derive(this.#chainingKey, NOTHING);
    return { message, outbound: await Cipher.from(ours), inbound: await Cipher.from(theirs) };
  }

  async #write(plaintext: Bytes): Promise<Bytes> {
    const sent = this.#cipher ? await this.#cipher.seal(plaintext, this.#hash) : plaintext;
    await this.#mixHash(sent);
    return sent;
  }

  async #read(sent: Bytes): Promise<Bytes> {
    const plaintext = this.#cipher ? await this.#cipher.open(sent, this.#hash) : sent;
    await this.#mixHash(sent);
    return plaintext;
  }

  async #mixHash(bytes: Bytes): Promise<void> {
    this.#hash = await sha256(concat(this.#hash, bytes));
  }

  async #mixKey(material: Bytes): Promise<void> {
    const [chainingKey, key] = await derive(this.#chainingKey, material);
    this.#chainingKey = chainingKey;
    this.#cipher = await Cipher.from(key);
  }
}
