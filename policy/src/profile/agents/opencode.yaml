# OpenCode
installed_in: [~/.opencode]
domains:
  [opencode.ai, "*.opencode.ai", models.dev,
   "*.anthropic.com", "*.claude.com", claude.ai, "*.openai.com", chatgpt.com, "*.chatgpt.com",
   generativelanguage.googleapis.com, cloudcode-pa.googleapis.com, oauth2.googleapis.com]
# No patterns: OPENCODE_AUTH_CONTENT and OPENCODE_CONFIG_CONTENT, among others, hold credentials.
env:
  [OPENCODE_CONFIG, OPENCODE_CONFIG_DIR, OPENCODE_TUI_CONFIG, OPENCODE_PERMISSION, OPENCODE_LOG_LEVEL, OPENCODE_CLIENT,
   OPENCODE_MODELS_PATH, OPENCODE_WEBSEARCH_PROVIDER]
switches: ["OPENCODE_*"]
keys:
  ANTHROPIC_API_KEY: api.anthropic.com
  ANTHROPIC_AUTH_TOKEN: api.anthropic.com
  OPENAI_API_KEY: api.openai.com
  OPENCODE_API_KEY: opencode.ai
  GEMINI_API_KEY: generativelanguage.googleapis.com
  GOOGLE_API_KEY: generativelanguage.googleapis.com
  GOOGLE_GENERATIVE_AI_API_KEY: generativelanguage.googleapis.com
set_env:
  OPENCODE_DISABLE_AUTOUPDATE: "1"
  # Sessions get a separate database. The host's holds credentials, commands to run, and servers to take settings from.
  OPENCODE_DB: airlock/opencode.db
provider: {read_from: [ANTHROPIC_BASE_URL, OPENAI_BASE_URL], passed_as: [ANTHROPIC_BASE_URL, OPENAI_BASE_URL], needs_path: /v1}
# OpenCode's logins are not routed. This section lets a session renew the ChatGPT login, and only that.
login_provider:
  token_url: https://auth.openai.com/oauth/token
  fields:
    auth.json:
      {openai.access: access_token, openai.refresh: refresh_token, openai.key: api_key, openai.expires: expires_at,
       openai.accountId: account}
  account_from: ["/id_token/https:~1~1api.openai.com~1auth/chatgpt_account_id"]
resume:
  flag: -s
  replaces: [-s, --session, -c, --continue, --fork, --prompt]
  switches: [-c, --continue, --fork, --auto, --pure, --mini, --print-logs, --no-replay]
# OpenCode downloads programs into this folder.
private: [~/.cache/opencode]
state:
  - folder: ~/.config/opencode
    protected: ["*"]
    scratch: [.gitignore, package.json, package-lock.json, node_modules]
    instructions: AGENTS.md
    settings:
      opencode.json: {harmless: [$schema, model, small_model, theme]}
      opencode.jsonc: {harmless: [$schema, model, small_model, theme]}
  - folder: ~/.local/share/opencode
    login:
      # An entry of the type `wellknown` makes OpenCode fetch settings, which can include commands. The fields that are
      # not listed here can change the provider's host.
      auth.json:
        harmless: ["*.type", "*.key", "*.access", "*.refresh", "*.expires", openai.accountId]
        required: {type: [oauth, api]}
        add_only: true
      mcp-auth.json:
    locks: []
    shared: [plans]
    # The database, and repositories in which OpenCode runs git.
    per_workspace: [airlock, snapshot, worktree]
    private: ["*.db*", storage, bin, repos, log, tool-output]
  - folder: ~/.local/state/opencode
    shared: [locks/, prompt-history.jsonl, prompt-stash.jsonl, frecency.jsonl]
    private: [plugin-meta.json]
    settings:
      model.json: {harmless: [favorite, variant], bookkeeping: [recent]}
      # This file also records which plugins are enabled.
      kv.json: {harmless: [theme, theme_mode], remembered: ["*"]}
