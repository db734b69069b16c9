// The browser's half of the passkey ceremonies.

import type { Machine } from "./carrier";
import { Channel } from "./channel";
import type { LockStatus } from "./messages";

/** A challenge holds only in the channel that asked for it. */
async function inChannel<T>(machine: Machine, work: (channel: Channel) => Promise<T>): Promise<T> {
  const channel = await Channel.open(machine, { purpose: "passkey" });
  return work(channel).finally(() => channel.close());
}

function answerOf(credential: Credential | null): object {
  if (credential instanceof PublicKeyCredential) return credential.toJSON();
  throw new Error("The browser gave no passkey.");
}

export function lockStatus(machine: Machine): Promise<LockStatus> {
  return inChannel(machine, (channel) => channel.call("status"));
}

export function register(machine: Machine, email: string): Promise<{ fingerprint: string }> {
  return inChannel(machine, async (channel) => {
    const options = await channel.call<PublicKeyCredentialCreationOptionsJSON>("begin_registration", {
      email,
    });
    const publicKey = PublicKeyCredential.parseCreationOptionsFromJSON(options);
    return channel.call("finish_registration", answerOf(await navigator.credentials.create({ publicKey })));
  });
}

/** For this browser, or else for the agent's client whose key has this fingerprint. */
export function signIn(machine: Machine, agentKey?: string): Promise<void> {
  return inChannel(machine, async (channel) => {
    const options = await channel.call<PublicKeyCredentialRequestOptionsJSON>("begin_sign_in", {
      agent_key: agentKey,
    });
    const publicKey = PublicKeyCredential.parseRequestOptionsFromJSON(options);
    await channel.call("finish_sign_in", answerOf(await navigator.credentials.get({ publicKey })));
  });
}

export async function endSignIn(machine: Machine): Promise<void> {
  await inChannel(machine, (channel) => channel.call("sign_out"));
}
