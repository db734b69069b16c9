// The server that carries channels to the daemon. It is trusted with nothing that they hold.

import type { Bytes } from "./noise";

const SECRET = "airlock-1-secret";

export type Purpose = { purpose: "passkey" | "control" } | { purpose: "terminal"; session: string };

export interface Machine {
  /** The name that its key is pinned under. */
  route: string;
  id: string;
  name: string;
  /** Where its channels are opened. */
  path: string;
  /** How a roost lists it. */
  wing?: Wing;
}

export interface Wing {
  name: string;
  online: boolean;
  owner: string | null;
  org: string | null;
  role: "owner" | "member" | "none";
  hosted_relay: "allow" | "deny";
  key: string;
}

export interface Directory {
  user: string;
  wings: Wing[];
}

export class SignedOut extends Error {}

function roostSays(): string {
  return document.querySelector<HTMLMetaElement>("meta[name=roost]")?.content ?? "";
}

export function isAtRoost(): boolean {
  return roostSays() !== "";
}

/** Keeps the secret that came with a sign-in, and takes the used token or code out of the address. */
export function takeSecret(): void {
  const given = document.querySelector<HTMLMetaElement>("meta[name=secret]");
  if (given?.content) localStorage.setItem(SECRET, given.content);
  given?.remove();
  const next = isAtRoost() ? new URLSearchParams(roostSays()).get("next") : "/";
  if (next) history.replaceState(null, "", `${location.origin}${next}${location.hash}`);
}

export async function request(method: string, path: string, content?: object): Promise<Response> {
  const headers = {
    authorization: `Bearer ${localStorage.getItem(SECRET)}`,
    "content-type": "application/json",
  };
  const body = content ? JSON.stringify(content) : null;
  const response = await fetch(path, { method, headers, body }).catch(() => {
    throw new Error(
      isAtRoost()
        ? "The roost does not answer. Sessions go on without it."
        : "The portal does not answer. Is `airlock serve --local` still running?",
    );
  });
  if (response.status === 401) throw new SignedOut(await response.text());
  if (!response.ok) throw new Error(await response.text());
  return response;
}

export async function ask<T>(method: string, path: string, content?: object): Promise<T> {
  return (await request(method, path, content)).json();
}

/** At a roost, it is the wing that the address names. */
export async function findMachine(): Promise<Machine> {
  if (!isAtRoost())
    return { ...(await ask<Machine>("GET", "/api/machine")), route: "local", path: "/api/channel" };
  const name = location.pathname.replace("/wing/", "");
  const wing = (await ask<Directory>("GET", "/api/wings")).wings.find((wing) => wing.name === name);
  if (!wing) throw new Error(`You may use no wing called ${name}.`);
  if (!wing.online) throw new Error(`${name} is offline. On its machine, \`airlock wing status\` says why.`);
  return { route: `wing:${name}`, id: wing.key, name, path: `/api/wings/${name}/channel`, wing };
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

  constructor(purpose: Purpose, path = "/api/channel") {
    const address = `${location.origin.replace("http", "ws")}${path}?${new URLSearchParams(purpose)}`;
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
