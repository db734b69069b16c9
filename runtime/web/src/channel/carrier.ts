// The server that carries channels to the daemon. It is trusted with nothing that they hold.

import type { Bytes } from "./noise";

const SECRET = "airlock-1-secret";

export type Purpose = { purpose: "passkey" | "control" } | { purpose: "terminal"; session: string };

export interface Machine {
  /** The name that its key is pinned under. */
  route: string;
  id: string;
  name: string;
}

export class SignedOut extends Error {}

/** Keeps the secret that came with the link, and takes the used token out of the address. */
export function takeSecret(): void {
  const given = document.querySelector<HTMLMetaElement>("meta[name=secret]");
  if (given?.content) localStorage.setItem(SECRET, given.content);
  given?.remove();
  history.replaceState(null, "", `/${location.hash}`);
}

async function request(method: string, path: string): Promise<Response> {
  const headers = { authorization: `Bearer ${localStorage.getItem(SECRET)}` };
  const response = await fetch(path, { method, headers }).catch(() => {
    throw new Error("The portal does not answer. Is `airlock serve --local` still running?");
  });
  if (response.status === 401) throw new SignedOut(await response.text());
  if (!response.ok) throw new Error(await response.text());
  return response;
}

export async function findMachine(): Promise<Machine> {
  return { ...(await (await request("GET", "/api/machine")).json()), route: "local" };
}

export async function signOut(): Promise<void> {
  await request("POST", "/api/sign-out");
  localStorage.removeItem(SECRET);
}

/** A WebSocket whose frames are read one by one. */
export class Socket {
  #socket: WebSocket;
  #frames: ReadableStreamDefaultReader<Bytes | Error>;
  #opened: Promise<void>;

  constructor(purpose: Purpose) {
    const address = `${location.origin.replace("http", "ws")}/api/channel?${new URLSearchParams(purpose)}`;
    const socket = new WebSocket(address, ["airlock.1", `secret.${localStorage.getItem(SECRET)}`]);
    socket.binaryType = "arraybuffer";
    const start = (frames: ReadableStreamDefaultController<Bytes | Error>): void => {
      socket.onmessage = ({ data }) =>
        frames.enqueue(
          data instanceof ArrayBuffer ? new Uint8Array(data) : new Error("Plaintext was refused."),
        );
      socket.onclose = ({ reason }) => frames.enqueue(new Error(`The connection has closed. ${reason}`));
    };
    this.#socket = socket;
    this.#frames = new ReadableStream({ start }).getReader();
    this.#opened = new Promise((resolve) => {
      for (const event of ["open", "close"]) socket.addEventListener(event, () => resolve());
    });
  }

  /** That it has closed is told by `receive`. */
  async send(frame: Bytes): Promise<void> {
    await this.#opened;
    if (this.#socket.readyState === WebSocket.OPEN) this.#socket.send(frame);
  }

  async receive(): Promise<Bytes> {
    const { value } = await this.#frames.read();
    if (value instanceof Uint8Array) return value;
    throw value;
  }

  close(): void {
    this.#socket.close();
  }
}
