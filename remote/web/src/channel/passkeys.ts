// The browser's half of the passkey ceremonies.

import { Channel } from "./channel";
import type { LockStatus } from "./messages";
import type { Machine } from "./server";

/** Runs `action` on a new channel. A challenge is valid only on the channel that requested it. */
async function withChannel<T>(machine: Machine, action: (channel: Channel) => Promise<T>): Promise<T> {
  const channel = await Channel.open(machine, { purpose: "passkey" });
  return action(channel).finally(() => channel.close());
}

function credentialJson(credential: Credential | null): object {
  if (credential instanceof PublicKeyCredential) return credential.toJSON();
  throw new Error("The browser gave no passkey.");
}

export function lockStatus(machine: Machine): Promise<LockStatus> {
  return withChannel(machine, (channel) => channel.call("status"));
}

export function register(machine: Machine, email: string): Promise<{ fingerprint: string }> {
  return withChannel(machine, async (channel) => {
    const options = await channel.call<PublicKeyCredentialCreationOptionsJSON>("begin_registration", {
      email,
    });
    const publicKey = PublicKeyCredential.parseCreationOptionsFromJSON(options);
    return channel.call(
      "finish_registration",
      credentialJson(await navigator.credentials.create({ publicKey })),
    );
  });
}

/** Signs in this browser or, if `agentKey` is set, the agent's client whose key has that fingerprint. */
export function signIn(machine: Machine, agentKey?: string): Promise<void> {
  return withChannel(machine, async (channel) => {
    const options = await channel.call<PublicKeyCredentialRequestOptionsJSON>("begin_sign_in", {
      agent_key: agentKey,
    });
    const publicKey = PublicKeyCredential.parseRequestOptionsFromJSON(options);
    await channel.call("finish_sign_in", credentialJson(await navigator.credentials.get({ publicKey })));
  });
}

export async function endSignIn(machine: Machine): Promise<void> {
  await withChannel(machine, (channel) => channel.call("sign_out"));
}
