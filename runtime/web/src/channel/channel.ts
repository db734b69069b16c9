// One end-to-end channel to the daemon. A frame's plaintext starts with a byte that says what it holds.

import { type Machine, type Purpose, Socket } from "./carrier";
import { checkPin, ownKey } from "./keys";
import type { News } from "./messages";
import { type Bytes, type Cipher, concat, Handshake, newKeyPair } from "./noise";

const [JSON_END, JSON_PIECE, BYTES] = [0, 1, 2];
const LARGEST_PIECE = 65_535 - 16 - 1;
const HANDSHAKE_MILLISECONDS = 30_000;

/** The daemon's own words for ending a channel. */
export class Refused extends Error {}

export interface Listener {
  news?(news: News): void;
  bytes?(bytes: Bytes): void;
}

function forged(): never {
  throw new Error("A frame was not what the machine sent, so the connection was closed.");
}

export class Channel {
  /** Resolves with why it has ended. */
  readonly ended: Promise<Error>;
  #socket: Socket;
  #outbound: Cipher;
  #sent: Promise<void> = Promise.resolve();
  #calls = new Map<number, (answer: { result?: unknown; error?: string }) => void>();
  #nextId = 0;
  #end?: Error;

  private constructor(socket: Socket, outbound: Cipher, inbound: Cipher, listener: Listener) {
    this.#socket = socket;
    this.#outbound = outbound;
    this.ended = this.#listen(inbound, listener).catch((why: Error) => {
      this.#end = why;
      socket.close();
      for (const answer of this.#calls.values()) answer({ error: why.message });
      return why;
    });
  }

  static async open(machine: Machine, purpose: Purpose, listener: Listener = {}): Promise<Channel> {
    const handshake = new Handshake(await ownKey(), await newKeyPair());
    const session = "session" in purpose ? purpose.session : "";
    const prologue = JSON.stringify(["airlock channel 1", machine.id, purpose.purpose, session]);
    const socket = new Socket(purpose, machine.path);
    const patience = setTimeout(() => socket.close(), HANDSHAKE_MILLISECONDS);
    try {
      await socket.send(await handshake.greet(new TextEncoder().encode(prologue)));
      const { key } = await handshake.hear(await socket.receive()).catch(forged);
      // Before this browser has said who it is.
      await checkPin(machine.route, key);
      const { message, outbound, inbound } = await handshake.finish();
      await socket.send(message);
      return new Channel(socket, outbound, inbound, listener);
    } catch (error) {
      socket.close();
      throw error;
    } finally {
      clearTimeout(patience);
    }
  }

  send(message: object): void {
    this.#frame(JSON_END, new TextEncoder().encode(JSON.stringify(message)));
  }

  sendBytes(bytes: Bytes): void {
    for (let start = 0; start < bytes.length; start += LARGEST_PIECE) {
      this.#frame(BYTES, bytes.subarray(start, start + LARGEST_PIECE));
    }
  }

  call<T = unknown>(name: string, args: object = {}): Promise<T> {
    return new Promise((resolve, reject) => {
      if (this.#end) throw this.#end;
      const id = this.#nextId++;
      this.send({ id, name, arguments: args });
      this.#calls.set(id, ({ result, error }) =>
        error === undefined ? resolve(result as T) : reject(new Error(error)),
      );
    });
  }

  close(): void {
    this.#socket.close();
  }

  #frame(kind: number, content: Bytes): void {
    if (content.length > LARGEST_PIECE) throw new Error("That is too long to send.");
    const frame = this.#outbound.seal(concat(Uint8Array.of(kind), content));
    this.#sent = this.#sent.then(async () => this.#socket.send(await frame));
  }

  async #listen(inbound: Cipher, listener: Listener): Promise<never> {
    const pieces: Bytes[] = [];
    for (;;) {
      const plaintext = await inbound.open(await this.#socket.receive()).catch(forged);
      const [kind, content] = [plaintext[0], plaintext.subarray(1)];
      if (kind === BYTES) listener.bytes?.(content);
      else if (kind === JSON_PIECE) pieces.push(content);
      else this.#take(JSON.parse(new TextDecoder().decode(concat(...pieces.splice(0), content))), listener);
    }
  }

  #take(news: News, listener: Listener): void {
    if (news.type === "refused") throw new Refused(news.message);
    if (news.type === "answer") {
      this.#calls.get(news.id)?.(news);
      this.#calls.delete(news.id);
    } else {
      listener.news?.(news);
    }
  }
}
