# OpenCode
installed_in: [~/.opencode]
domains:
  [opencode.ai, "*.opencode.ai", models.dev,
   "*.anthropic.com", "*.claude.com", claude.ai, "*.openai.com", chatgpt.com, "*.chatgpt.com",
   generativelanguage.googleapis.com, cloudcode-pa.googleapis.com, oauth2.googleapis.com]
env: ["OPENCODE_*", "ANTHROPIC_*"]
keys:
  ANTHROPIC_API_KEY: api.anthropic.com
  ANTHROPIC_AUTH_TOKEN: api.anthropic.com
  OPENAI_API_KEY: api.openai.com
  GEMINI_API_KEY: generativelanguage.googleapis.com
  GOOGLE_API_KEY: generativelanguage.googleapis.com
  GOOGLE_GENERATIVE_AI_API_KEY: generativelanguage.googleapis.com
set_env: {OPENCODE_DISABLE_AUTOUPDATE: "1"}
provider: {read_from: [ANTHROPIC_BASE_URL, OPENAI_BASE_URL], passed_as: [ANTHROPIC_BASE_URL, OPENAI_BASE_URL], needs_path: /v1}
writable: [~/.local/share/opencode, ~/.local/state/opencode]
# Programs that it downloads, and git repositories that it runs git in.
private:
  [~/.cache/opencode, ~/.local/share/opencode/bin, ~/.local/share/opencode/snapshot, ~/.local/share/opencode/repos]
state:
  folder: ~/.config/opencode
  protected: ["*"]
  scratch: [.gitignore, package.json, package-lock.json, node_modules]
  settings:
    opencode.json: {harmless: [$schema, model, small_model, theme]}
    opencode.jsonc: {harmless: [$schema, model, small_model, theme]}
