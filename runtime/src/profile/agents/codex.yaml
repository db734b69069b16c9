# OpenAI's Codex CLI
domains: ["*.openai.com", chatgpt.com, "*.chatgpt.com"]
quiet: [raw.githubusercontent.com]
env: [OPENAI_ORGANIZATION, OPENAI_PROJECT]
keys: {OPENAI_API_KEY: api.openai.com, CODEX_API_KEY: api.openai.com}
set_env:
  # SQLite cannot share a database through copies, and the host's holds queued work.
  CODEX_SQLITE_HOME: "{state}/airlock"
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
  login: [auth.json]
  shared: [sessions/, airlock/, archived_sessions, generated_images, log, "*.jsonl", slash_command_usage.json]
  scratch: [packages]
  protected: [skills/, prompts/, rules/, plugins/, "*.rules", vendor_imports]
  # Helpers and snapshots that a running Codex executes, its daemon, and its caches.
  private: [tmp, shell_snapshots, "app-server*", "*.sqlite*", "*-locks", models_cache.json, cache]
  settings:
    config.toml:
      harmless:
        [model, "model_reasoning_*", model_verbosity, plan_mode_reasoning_effort, personality, service_tier, notice,
         tui.theme, "tui.*_nux"]
      remembered: [projects.*.trust_level, "tui.*_seen", "tui.*_done"]
      set:
        sandbox_mode: danger-full-access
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
