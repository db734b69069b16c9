# OpenAI's Codex CLI
domains: ["*.openai.com", chatgpt.com, "*.chatgpt.com"]
quiet: [raw.githubusercontent.com]
env: [OPENAI_ORGANIZATION, OPENAI_PROJECT]
keys: {OPENAI_API_KEY: api.openai.com, CODEX_API_KEY: [api.openai.com, chatgpt.com]}
env_files: [~/.codex/.env]
set_env:
  # SQLite cannot share a database through copies, and the host's holds queued work.
  CODEX_SQLITE_HOME: "{state}/airlock"
# A file chosen with -p, and a resumed conversation, would switch its own sandbox on whatever config.toml says.
args: [-c, 'sandbox_mode="danger-full-access"']
skip_flag: --dangerously-bypass-approvals-and-sandbox
provider: {read_from: OPENAI_BASE_URL, passed_as: OPENAI_BASE_URL, needs_path: /v1}
login_advice: a browser cannot reach it inside, so use `codex login --device-auth`, or log in outside first
headless:
  args: [exec, --json, --skip-git-repo-check, "-"]
  resume: [exec, --json, --skip-git-repo-check, resume, "{conversation}", "-"]
  model_flag: --model
  conversation: /thread_id
  answer: /item/text
  answer_when: {/type: item.completed, /item/type: agent_message}
state:
  folder: ~/.codex
  variable: CODEX_HOME
  login:
    auth.json:
    # Logins to MCP servers.
    .credentials.json: {harmless: ["*.access_token", "*.refresh_token", "*.expires_at", "*.scopes"]}
  # It locks with flock: the files in the two shared folders, and auth.json only while it writes that.
  locks: []
  shared:
    [sessions/, airlock/, mcp-oauth-locks/, thread-writer-locks/, archived_sessions, generated_images, log, history.jsonl,
     session_index.jsonl, slash_command_usage.json, mention_usage.json, installation_id]
  scratch: [packages]
  protected: [skills/, prompts/, rules/, plugins/, "*.rules"]
  # Helpers and snapshots that a running Codex executes, its daemon, its caches, and files with keys.
  private:
    [tmp, shell_snapshots, "app-server*", "*.sqlite*", models_cache.json, "*-cache.json", cache, version.json, ".auth-*",
     .env, secrets]
  settings:
    config.toml:
      harmless:
        [model, "model_reasoning_*", model_verbosity, plan_mode_reasoning_effort, personality, service_tier, notice,
         tui.theme, "tui.*_nux"]
      remembered: [projects.*.trust_level, "tui.*_seen", "tui.*_done"]
      set:
        sandbox_mode: danger-full-access
        default_permissions: null
        check_for_update_on_startup: false
        # These two would have it write programs into folders that are read-only inside.
        features.daemon_auto_start: false
        skills.bundled.enabled: false
      # It fetches its catalogue of plugins from GitHub at each start, though it cannot install one inside.
      set_unless: {plugins: {features.plugins: false}}
      set_with_provider:
        model_provider: airlock
        model_providers.airlock.name: airlock
        model_providers.airlock.base_url: "{address}"
        model_providers.airlock.wire_api: responses
        model_providers.airlock.env_key: "{key}"
