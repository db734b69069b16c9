# Gemini CLI
domains: [generativelanguage.googleapis.com, cloudcode-pa.googleapis.com, oauth2.googleapis.com]
quiet: [play.googleapis.com]
env: [GEMINI_MODEL, GEMINI_CLI_TRUST_WORKSPACE, GOOGLE_CLOUD_PROJECT, GOOGLE_CLOUD_LOCATION, GOOGLE_GENAI_USE_GCA]
keys: {GEMINI_API_KEY: generativelanguage.googleapis.com, GOOGLE_API_KEY: generativelanguage.googleapis.com}
set_env: {GEMINI_SANDBOX: "false", NO_BROWSER: "true"}
skip_flag: --yolo
# In a folder that it does not trust, it ignores that flag.
skip_env: {GEMINI_CLI_TRUST_WORKSPACE: "true"}
provider: {read_from: GOOGLE_GEMINI_BASE_URL, passed_as: GOOGLE_GEMINI_BASE_URL, adds_path: /v1beta}
login_advice: no browser opens inside, so paste the code that it asks for, or log in outside first
headless:
  args: [--output-format, stream-json]
  resume: [--output-format, stream-json, --resume, "{conversation}"]
  model_flag: --model
  conversation: /session_id
  answer: /content
  answer_when: {/type: message, /role: assistant}
  answer_in_pieces: true
state:
  folder: ~/.gemini
  login: [oauth_creds.json, google_accounts.json, gemini-credentials.json]
  shared: [tmp/]
  # It downloads ripgrep to tmp/bin.
  protected: [extensions/, commands/, skills/, agents/, policies/, tmp/bin/, agents.json, "keybindings*", acknowledgments]
  # Git repositories that it runs git in.
  private: [history]
  settings:
    settings.json:
      harmless: [model.name, ui.theme, general.vimMode, security.auth.selectedType, ide.hasSeenNudge]
      set: {general.enableAutoUpdate: false, general.enableAutoUpdateNotification: false, tools.sandbox: null}
      default_with_provider: {security.auth.selectedType: gemini-api-key}
    trustedFolders.json:
      remembered: ["*"]
    projects.json:
      harmless: [projects]
