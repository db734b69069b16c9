// The initiator of Noise_XX_25519_AESGCM_SHA256. It uses only the browser's WebCrypto primitives, so that
// the client's static key can be non-extractable.

export type Bytes = Uint8Array<ArrayBuffer>;

const PROTOCOL = "Noise_XX_25519_AESGCM_SHA256";
const KEY_SIZE = 32;
const TAG_SIZE = 16;
const EMPTY: Bytes = new Uint8Array();

export function concat(...parts: Bytes[]): Bytes {
  const result = new Uint8Array(parts.reduce((size, part) => size + part.length, 0));
  let offset = 0;
  for (const part of parts) {
    result.set(part, offset);
    offset += part.length;
  }
  return result;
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

async function diffieHellman(localKeyPair: CryptoKeyPair, remoteKey: Bytes): Promise<Bytes> {
  const key = await crypto.subtle.importKey("raw", remoteKey, "X25519", false, []);
  return new Uint8Array(
    await crypto.subtle.deriveBits({ name: "X25519", public: key }, localKeyPair.privateKey, 8 * KEY_SIZE),
  );
}

/** Noise's HKDF with two outputs, which is the HKDF of RFC 5869 with the chaining key as salt. */
async function hkdf(chainingKey: Bytes, material: Bytes): Promise<[Bytes, Bytes]> {
  const key = await crypto.subtle.importKey("raw", material, "HKDF", false, ["deriveBits"]);
  const params = { name: "HKDF", hash: "SHA-256", salt: chainingKey, info: EMPTY };
  const output = new Uint8Array(await crypto.subtle.deriveBits(params, key, 2 * 8 * KEY_SIZE));
  return [output.slice(0, KEY_SIZE), output.slice(KEY_SIZE)];
}

/** The cipher for one direction. A call takes its nonce synchronously, so nonces follow the order of calls. */
export class Cipher {
  #key: CryptoKey;
  #nonce = 0n;

  private constructor(key: CryptoKey) {
    this.#key = key;
  }

  static async from(key: Bytes): Promise<Cipher> {
    return new Cipher(await crypto.subtle.importKey("raw", key, "AES-GCM", false, ["encrypt", "decrypt"]));
  }

  async seal(plaintext: Bytes, associatedData: Bytes = EMPTY): Promise<Bytes> {
    return new Uint8Array(
      await crypto.subtle.encrypt(this.#nextParams(associatedData), this.#key, plaintext),
    );
  }

  async open(frame: Bytes, associatedData: Bytes = EMPTY): Promise<Bytes> {
    return new Uint8Array(await crypto.subtle.decrypt(this.#nextParams(associatedData), this.#key, frame));
  }

  #nextParams(additionalData: Bytes): AesGcmParams {
    const iv = new Uint8Array(12);
    new DataView(iv.buffer).setBigUint64(4, this.#nonce++);
    return { name: "AES-GCM", iv, additionalData };
  }
}

/** Call `writeFirst`, `readSecond` and `finish` once each, in that order. */
export class Handshake {
  #staticKey: CryptoKeyPair;
  #ephemeral: CryptoKeyPair;
  #remoteEphemeral = EMPTY;
  #cipher?: Cipher;
  #chainingKey = concat(new TextEncoder().encode(PROTOCOL), new Uint8Array(KEY_SIZE - PROTOCOL.length));
  #hash = this.#chainingKey;

  constructor(staticKey: CryptoKeyPair, ephemeral: CryptoKeyPair) {
    this.#staticKey = staticKey;
    this.#ephemeral = ephemeral;
  }

  /** -> e */
  async writeFirst(prologue: Bytes, payload: Bytes = EMPTY): Promise<Bytes> {
    await this.#mixHash(prologue);
    return concat(
      await this.#encryptAndHash(await publicBytes(this.#ephemeral)),
      await this.#encryptAndHash(payload),
    );
  }

  /** <- e, ee, s, es. The responder has proved that it holds the returned static key. */
  async readSecond(message: Bytes): Promise<{ key: Bytes; payload: Bytes }> {
    this.#remoteEphemeral = await this.#decryptAndHash(message.slice(0, KEY_SIZE));
    await this.#mixKey(await diffieHellman(this.#ephemeral, this.#remoteEphemeral));
    const key = await this.#decryptAndHash(message.slice(KEY_SIZE, 2 * KEY_SIZE + TAG_SIZE));
    await this.#mixKey(await diffieHellman(this.#ephemeral, key));
    return { key, payload: await this.#decryptAndHash(message.slice(2 * KEY_SIZE + TAG_SIZE)) };
  }

  /** -> s, se */
  async finish(payload: Bytes = EMPTY): Promise<{ message: Bytes; outbound: Cipher; inbound: Cipher }> {
    const key = await this.#encryptAndHash(await publicBytes(this.#staticKey));
    await this.#mixKey(await diffieHellman(this.#staticKey, this.#remoteEphemeral));
    const message = concat(key, await this.#encryptAndHash(payload));
    const [sendKey, receiveKey] = await hkdf(this.#chainingKey, EMPTY);
    return { message, outbound: await Cipher.from(sendKey), inbound: await Cipher.from(receiveKey) };
  }

  async #encryptAndHash(plaintext: Bytes): Promise<Bytes> {
    const ciphertext = this.#cipher ? await this.#cipher.seal(plaintext, this.#hash) : plaintext;
    await this.#mixHash(ciphertext);
    return ciphertext;
  }

  async #decryptAndHash(ciphertext: Bytes): Promise<Bytes> {
    const plaintext = this.#cipher ? await this.#cipher.open(ciphertext, this.#hash) : ciphertext;
    await this.#mixHash(ciphertext);
    return plaintext;
  }

  async #mixHash(bytes: Bytes): Promise<void> {
    this.#hash = await sha256(concat(this.#hash, bytes));
  }

  async #mixKey(material: Bytes): Promise<void> {
    const [chainingKey, key] = await hkdf(this.#chainingKey, material);
    this.#chainingKey = chainingKey;
    this.#cipher = await Cipher.from(key);
  }
}
