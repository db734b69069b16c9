// The messages that the daemon sends. Any string in them may have been written by an agent.

/** The summary of one session. */
export interface Card {
  id: string;
  name: string | null;
  command: string[];
  workspace: string;
  backend: string;
  gaps: string[];
  state: "running" | "revoked" | "ending" | "ended";
  started: string;
  status: number | null;
  /** Each `host:port` that is waiting for the operator's decision. */
  waiting: string[];
  terminal: { attached: boolean } | null;
  client: string | null;
  notes: string[];
  screen: string[];
  /** A version of the preview, which changes whenever the preview changes. */
  preview: string | null;
}

export interface LogLine {
  time: string;
  session: string | null;
  event: string;
  details: string;
}

export type DaemonMessage =
  | { type: "answer"; id: number; result?: unknown; error?: string }
  | { type: "refused"; message: string }
  | { type: "cards"; ids: string[]; changed: Card[] }
  | { type: "events"; events: LogLine[] }
  | { type: "attached" }
  | { type: "parted"; why: "Detached" | "Displaced" | "Closed" };

export interface NetworkPolicy {
  mode: string;
  hosts: string[];
  allowed_by_hand: string[];
  denied_by_hand: string[];
  ports: string[];
  local_ports: string[];
  published: string[];
  routes: [string, string[]][];
}

export interface PathRule {
  path: string;
  access: "Hidden" | "Private" | "ReadOnly" | "Writable";
  exists: boolean;
  source: string;
}

export interface Policy {
  is_revoked: boolean;
  fs: PathRule[];
  network: NetworkPolicy;
  env: string[];
  resources: Record<string, number | null>;
  tools: Record<
    string,
    { network: NetworkPolicy; secrets: string[]; allow: string[][] | null; deny: string[][] }
  >;
}

export interface Capabilities {
  cwd: string;
  agents: { name: string; installed: boolean }[];
}

export interface LockStatus {
  locked: boolean;
  admitted: boolean;
  passkeys: { fingerprint: string; pinned: boolean }[];
}
