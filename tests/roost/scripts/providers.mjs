// The identity providers. A user signs in with the name `EMAIL` or `EMAIL;NOTE`, which is also their id at the
// provider. With the note `unverified`, the provider reports the address as unverified.

import assert from "node:assert/strict";
import { createHash } from "node:crypto";
import { text } from "node:stream/consumers";
import Provider from "oidc-provider";

const FORM = "<form method=post><input name=name aria-label=Name><button>Continue</button></form>";
const CLIENT = { client_id: "roost", client_secret: "client-secret" };

const form = async (request) => new URLSearchParams(await text(request));
const showForm = (response) => response.writeHead(200, { "content-type": "text/html" }).end(FORM);
const claims = (name) => ({
  sub: name,
  email: name.split(";")[0],
  email_verified: !name.endsWith(";unverified"),
});

export function openId() {
  const provider = new Provider("https://id.test", {
    clients: [{ ...CLIENT, redirect_uris: ["https://roost.test/auth/callback/oidc"] }],
    claims: { email: ["email", "email_verified"] },
    features: { devInteractions: { enabled: false } },
    findAccount: (_, accountId) => ({ accountId, claims: () => claims(accountId) }),
    pkce: { required: () => true },
  });
  const serve = provider.callback();
  return async (request, response) => {
    if (!request.url.startsWith("/interaction/")) return serve(request, response);
    if (request.method === "GET") return showForm(response);
    const accountId = (await form(request)).get("name");
    const grant = new provider.Grant({ accountId, clientId: CLIENT.client_id });
    grant.addOIDCScope("openid email");
    await provider.interactionFinished(request, response, {
      login: { accountId },
      consent: { grantId: await grant.save() },
    });
  };
}

/** A fake of GitHub's OAuth and user APIs, which follows GitHub's documentation. */
export function github() {
  const [challenges, ids] = [new Map(), []];
  return async (request, response) => {
    const { pathname, searchParams: query } = new URL(request.url, "https://github.test");
    const respond = (value) =>
      response.writeHead(200, { "content-type": "application/json" }).end(JSON.stringify(value));
    if (pathname === "/login/oauth/authorize") {
      if (request.method === "GET") return showForm(response);
      const code = (await form(request)).get("name");
      challenges.set(code, query.get("code_challenge"));
      const callbackQuery = new URLSearchParams({ code, state: query.get("state") });
      return response.writeHead(303, { location: `${query.get("redirect_uri")}?${callbackQuery}` }).end();
    }
    if (pathname === "/login/oauth/access_token") {
      const { code, code_verifier, client_secret } = Object.fromEntries(await form(request));
      assert.equal(client_secret, CLIENT.client_secret);
      assert.equal(createHash("sha256").update(code_verifier).digest("base64url"), challenges.get(code));
      return respond({ access_token: code });
    }
    if (!pathname.startsWith("/api/v3/user")) return response.writeHead(404).end();
    const { sub, email, email_verified } = claims(request.headers.authorization.replace("Bearer ", ""));
    ids.push(sub);
    const other = { email: "other@example.test", primary: false, verified: true };
    respond(
      pathname.endsWith("/emails")
        ? [other, { email, primary: true, verified: email_verified }]
        : { id: ids.indexOf(sub) },
    );
  };
}
