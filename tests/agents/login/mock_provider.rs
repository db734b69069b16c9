//! A mock of a provider's OAuth server and model API. Every token and code that it issues contains [`CANARY`].

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::{SystemTime, UNIX_EPOCH};

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use serde_json::{Value, json};

use crate::harness::{Api, CANARY, HttpResponse, HttpServer};

const LIFETIME: u64 = 8 * 3600;
const CLAUDE_SCOPES: [&str; 2] = ["user:inference", "user:profile"];

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Vendor {
    OpenAi,
    Anthropic,
    Google,
}

impl Vendor {
    pub const ALL: [Self; 3] = [Self::OpenAi, Self::Anthropic, Self::Google];

    pub fn agent(self) -> &'static str {
        ["codex", "claude", "gemini"][self as usize]
    }

    /// Relative to the workspace.
    pub fn login_path(self) -> &'static str {
        ["../.codex/auth.json", "../.claude/.credentials.json", "../.gemini/oauth_creds.json"][self as usize]
    }

    pub fn token_url(self) -> &'static str {
        [
            "https://auth.openai.com/oauth/token",
            "https://platform.claude.com/v1/oauth/token",
            "https://oauth2.googleapis.com/token",
        ][self as usize]
    }
}

#[derive(Default)]
struct State {
    /// The account of each valid token, key and code.
    valid: BTreeMap<String, String>,
    serial: usize,
    renewals: usize,
    /// How many renewals were refused, as their token was used up.
    refused_renewals: usize,
    revocations: usize,
}

pub struct MockProvider {
    pub vendor: Vendor,
    pub server: HttpServer,
    state: Arc<Mutex<State>>,
    /// While a test holds this lock, the token endpoint does not respond.
    pub token_endpoint: Arc<Mutex<()>>,
}

impl MockProvider {
    pub fn start(vendor: Vendor) -> Self {
        let (state, token_endpoint) = (Arc::<Mutex<State>>::default(), Arc::<Mutex<()>>::default());
        let (shared, gate) = (state.clone(), token_endpoint.clone());
        let server = HttpServer::new(move |head, body| {
            let path = head.split([' ', '?']).nth(1).unwrap();
            if path.ends_with("/token") {
                drop(gate.lock());
            }
            shared.lock().unwrap().respond(vendor, path, head, body)
        });
        Self { vendor, server, state, token_endpoint }
    }

    /// The files that the agent has after a login to `account`, by their paths from the workspace.
    pub fn login_files(&self, account: &str, is_expired: bool) -> Vec<(&'static str, Value)> {
        let expiry = if is_expired { 1000 } else { now() + LIFETIME };
        let tokens = self.state.lock().unwrap().issue_tokens(self.vendor, account, expiry);
        let mut files = vec![(self.vendor.login_path(), self.login_file(&tokens, account, expiry))];
        if self.vendor == Vendor::Anthropic {
            let ids = json!({"accountUuid": account, "organizationUuid": format!("org-{account}")});
            files.push(("../.claude.json", json!({"oauthAccount": ids, "hasCompletedOnboarding": true})));
        }
        files
    }

    /// The login file that the agent would write for the token response `tokens`.
    pub fn login_file(&self, tokens: &Value, account: &str, expiry: u64) -> Value {
        let [access, refresh, id] = ["access_token", "refresh_token", "id_token"].map(|name| &tokens[name]);
        match self.vendor {
            Vendor::OpenAi => json!({
                "auth_mode": "chatgpt", "OPENAI_API_KEY": null, "last_refresh": "2020-01-01T00:00:00Z",
                "tokens": {
                    "access_token": access, "refresh_token": refresh, "id_token": id,
                    "account_id": format!("org-{account}"),
                },
            }),
            Vendor::Anthropic => json!({"claudeAiOauth": {
                "accessToken": access, "refreshToken": refresh, "expiresAt": expiry * 1000,
                "scopes": CLAUDE_SCOPES, "subscriptionType": "max",
            }}),
            Vendor::Google => json!({
                "access_token": access, "refresh_token": refresh, "id_token": id, "expiry_date": expiry * 1000,
            }),
        }
    }

    /// An authorization code for `account`, as the login page would issue it.
    pub fn issue_code(&self, account: &str) -> String {
        self.state.lock().unwrap().issue("code-", account)
    }

    pub fn issue_key(&self, account: &str) -> String {
        self.state.lock().unwrap().issue("sk-key-", account)
    }

    /// The account of the login in `file`, whose access and refresh tokens must be valid and real.
    #[track_caller]
    pub fn account_in(&self, file: &str) -> String {
        let valid = self.state.lock().unwrap().valid.clone();
        let held: Vec<_> = valid.iter().filter(|(token, _)| file.contains(&format!("\"{token}\""))).collect();
        let has = |kind| held.iter().any(|(token, _)| token.contains(kind));
        assert!(has("access-") && has("refresh-") && !file.contains("stand-in"), "{file}");
        assert!(held.iter().all(|(_, account)| *account == held[0].1), "{file}");
        held[0].1.clone()
    }

    /// How many renewals have succeeded, and how many have failed.
    pub fn renewals(&self) -> (usize, usize) {
        let state = self.state.lock().unwrap();
        (state.renewals, state.refused_renewals)
    }

    pub fn revocations(&self) -> usize {
        self.state.lock().unwrap().revocations
    }
}

fn now() -> u64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_secs()
}

impl State {
    fn issue(&mut self, prefix: &str, account: &str) -> String {
        self.serial += 1;
        let token = format!("{prefix}{CANARY}-{:04}", self.serial);
        self.valid.insert(token.clone(), account.to_owned());
        token
    }

    fn issue_tokens(&mut self, vendor: Vendor, account: &str, expiry: u64) -> Value {
        let organization = format!("org-{account}");
        let claims = json!({
            "sub": account, "email": format!("{account}@example.test"), "exp": expiry,
            "https://api.openai.com/auth":
                {"chatgpt_account_id": organization, "chatgpt_user_id": account, "chatgpt_plan_type": "plus"},
        });
        let encode = |part: &Value| BASE64_URL_SAFE_NO_PAD.encode(part.to_string());
        let jwt = format!("{}.{}.", encode(&json!({"alg": "RS256"})), encode(&claims));
        let access =
            self.issue(&format!("{}access-", if vendor == Vendor::OpenAi { &jwt } else { "" }), account);
        if expiry < now() {
            self.valid.remove(&access);
        }
        let mut tokens = json!({
            "access_token": access, "refresh_token": self.issue("refresh-", account),
            "token_type": "Bearer", "expires_in": LIFETIME,
        });
        if vendor == Vendor::Anthropic {
            tokens["scope"] = CLAUDE_SCOPES.join(" ").into();
            tokens["account"] = json!({"uuid": account, "email_address": claims["email"]});
            tokens["organization"] = json!({"uuid": organization});
        } else {
            tokens["id_token"] = self.issue(&format!("{jwt}id-"), account).into();
        }
        tokens
    }

    fn respond(&mut self, vendor: Vendor, path: &str, head: &str, body: &[u8]) -> HttpResponse {
        let parameters: Value = serde_json::from_slice(body).unwrap_or_else(|_| {
            url::form_urlencoded::parse(body).map(|(name, value)| (name, value.into_owned())).collect()
        });
        if path.ends_with("/token") {
            return match self.grant(vendor, &parameters) {
                Some(tokens) => HttpResponse::json(&tokens),
                None => HttpResponse::json(&json!({"error": "invalid_grant", "request": parameters}))
                    .with_status("400 Bad Request"),
            };
        }
        if path.ends_with("/revoke") {
            self.revocations +=
                usize::from(self.valid.remove(parameters["token"].as_str().unwrap()).is_some());
            return HttpResponse::json(&json!({}));
        }
        let mut credentials =
            head.split_whitespace().filter(|word| word.contains("access-") || word.contains("sk-key-"));
        let Some(account) = credentials.find_map(|word| self.valid.get(word)).cloned() else {
            return HttpResponse::json(&json!({"error": "unauthorized"})).with_status("401 Unauthorized");
        };
        let events = |api: Api| HttpResponse::new("text/event-stream", api.event_stream(0, None));
        match path.rsplit(['/', ':']).next().unwrap() {
            "whoami" => HttpResponse::text(account),
            "echo" => HttpResponse::text(head),
            "responses" if head.starts_with("GET") => {
                HttpResponse::text("").with_status("426 Upgrade Required")
            }
            "responses" => events(Api::OpenAi),
            "messages" => events(Api::Anthropic),
            "streamGenerateContent" => {
                let event = Api::Gemini.event_stream(0, None).replace("data: ", "data: {\"response\": ");
                HttpResponse::new("text/event-stream", event.replace("\n\n", "}\n\n"))
            }
            "create_api_key" => HttpResponse::json(&json!({"raw_key": self.issue("sk-key-", &account)})),
            "profile" => HttpResponse::json(&json!({
                "account": {"uuid": account, "email": format!("{account}@example.test")},
                "organization": {"uuid": format!("org-{account}"), "organization_type": "claude_max"},
            })),
            "check" => HttpResponse::json(&json!({"accounts": [{
                "id": format!("org-{account}"),
                "workspace_backend_origin": "https://chatgpt.com", "account_routing_override": "NO_CONSTRAINT",
            }]})),
            "listExperiments" => HttpResponse::json(&json!({})),
            "tokeninfo" => HttpResponse::json(&json!({"expires_in": LIFETIME, "scope": "email"})),
            "loadCodeAssist" => HttpResponse::json(
                &json!({"currentTier": {"id": "free-tier"}, "cloudaicompanionProject": "p"}),
            ),
            _ => HttpResponse::json(&json!({})).with_status("404 Not Found"),
        }
    }

    fn grant(&mut self, vendor: Vendor, parameters: &Value) -> Option<Value> {
        let parameter = |name: &str| parameters[name].as_str().unwrap_or_default();
        match parameter("grant_type") {
            "authorization_code" => {
                let account = self.valid.remove(parameter("code"))?;
                Some(self.issue_tokens(vendor, &account, now() + LIFETIME))
            }
            "refresh_token" => {
                let Some(account) = self.valid.get(parameter("refresh_token")).cloned() else {
                    self.refused_renewals += 1;
                    return None;
                };
                self.renewals += 1;
                let mut tokens = self.issue_tokens(vendor, &account, now() + LIFETIME);
                // Only Google's refresh tokens work more than once.
                match vendor {
                    Vendor::Google => drop(tokens.as_object_mut()?.remove("refresh_token")),
                    _ => drop(self.valid.remove(parameter("refresh_token"))),
                }
                Some(tokens)
            }
            _ => {
                let account = self.valid.get(parameter("subject_token"))?.clone();
                Some(json!({"access_token": self.issue("sk-key-", &account)}))
            }
        }
    }
}
