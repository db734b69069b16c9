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
  /** The limits that the policy sets, and under `defaults` those that apply otherwise. */
  resources: Record<string, unknown> & { defaults?: Record<string, number | null> };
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

/** One file that a session has changed. It has either a patch, or the reason why it has none. */
export interface FileChange {
  path: string;
  change: string;
  from?: string;
  ignored?: true;
  conflict?: true;
  added?: number;
  removed?: number;
  patch?: string;
  no_patch?: string;
  /** Whether a request for this file alone may return its patch. */
  is_left_out?: true;
}

/** A change that waits for a review. Only a person who may review it gets more than its name. */
export interface HeldChange {
  path: string;
  change: string;
  why: string;
  conflict?: boolean;
  description?: string | null;
  patch?: string | null;
  fingerprint?: string;
}

export interface Checkpoint {
  number: number;
  name: string | null;
  time: string;
  by: string;
}

export interface SessionDiff {
  summary: string | null;
  files: FileChange[];
  more_files: number;
  notes: string[];
  checkpoints: Checkpoint[];
  can_redo: boolean;
  held: HeldChange[];
  /** Why the session has no journal. */
  unavailable?: string;
}

/** What an undo or a redo does. */
export interface RestoreReport {
  steps: { path: string; action: string; from?: string }[];
  more_steps: number;
  git_steps: number;
  left_alone: { path: string; why: string }[];
  more_left_alone: number;
  notes: string[];
}
